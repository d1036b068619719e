1 The node is the evidence:
- file: plugins/module_utils/repair/lifecycle.py
  function: _decide
  cut: causes or run.force
  becomes: 'True'
  test: tests/node/test_guards.py
- file: plugins/module_utils/diagnosis/memory.py
  function: watermark
  cut: mark and mark.boot_id == boot_id
  becomes: 'False'
  test: tests/node/test_validation.py
- file: plugins/module_utils/diagnosis/memory.py
  function: watermark
  cut: ' and mark.boot_id == boot_id'
  becomes: ''
  test: tests/node/test_ledger.py
- file: plugins/module_utils/repair/lifecycle.py
  function: begin
  cut: seen.enter(
  test: tests/node/test_validation.py tests/node/test_ladder.py tests/node/test_restart.py
- file: plugins/module_utils/acts/reload.py
  function: prepare
  cut: if not seen.diagnosis.faults
  test: tests/node/test_last_moment.py
2 Could not check:
- file: plugins/module_utils/repair/lifecycle.py
  function: _calls_for
  cut: finding.verdict is Verdict.FAULTY
  becomes: finding.verdict in (Verdict.FAULTY, Verdict.UNKNOWN)
  test: tests/node/test_guards.py
- file: plugins/module_utils/repair/examination.py
  function: objects
  cut: ', Verdict.UNKNOWN'
  becomes: ','
  test: tests/node/test_validation.py
- file: plugins/module_utils/acts/freeing.py
  function: require_released
  cut: if report.error
  test: tests/node/test_last_moment.py
3 A GPU is its UUID:
- file: plugins/module_utils/repair/guards.py
  function: resolve_gpu
  cut: '"NVML" in snapshot.unread or '
  becomes: ''
  test: tests/node/test_guards.py
- file: plugins/module_utils/repair/guards.py
  function: resolve_gpu
  cut: ' or any(missing_gpus(snapshot, memory, settings.expected_gpus))'
  becomes: ''
  test: tests/node/test_guards.py
4 One run a node:
- file: plugins/module_utils/repair/lease.py
  function: acquire
  cut: require_free(
  test: tests/node/test_guards.py
- file: plugins/module_utils/repair/lifecycle.py
  function: begin
  cut: lease.require_free(
  test: tests/node/test_ledger.py
- file: plugins/module_utils/repair/lease.py
  function: held
  cut: if not book.lease
  test: tests/node/test_guards.py
- file: plugins/module_utils/repair/lease.py
  function: acquire
  cut: book.epoch += 1
  test: tests/node/test_ledger.py tests/node/test_guards.py
- file: plugins/module_utils/repair/lease.py
  function: action_lock
  cut: if not host.poll
  test: tests/node/test_last_moment.py tests/node/test_reset.py
- file: plugins/module_utils/repair/lifecycle.py
  function: begin
  cut: lease.await_orphan(
  test: tests/node/test_last_moment.py
- file: plugins/module_utils/schedulers/fence.py
  function: put_up
  cut: self.require_lease()
  test: tests/node/test_guards.py
- file: plugins/module_utils/schedulers/fence.py
  function: release
  cut: self.require_lease()
  test: tests/unit/test_fence.py
- file: plugins/module_utils/schedulers/drain.py
  function: _move
  cut: self.fence.require_lease()
  test: tests/unit/test_fence.py
- file: plugins/module_utils/repair/ledger.py
  function: update
  cut: if not host.poll
  test: tests/node/test_ledger.py
5 Intent first:
- file: plugins/module_utils/base/host.py
  function: write_durably
  cut: os.fsync(stream
  test: tests/node/test_ledger.py
- file: plugins/module_utils/acts/freeing.py
  function: change
  cut: debts.incur(
  test: tests/node/test_crashes.py
- file: plugins/module_utils/acts/reset.py
  function: perform
  cut: attempt.advance(
  test: tests/node/test_crashes.py
- file: plugins/module_utils/acts/reload.py
  function: perform
  cut: attempt.advance(
  test: tests/node/test_last_moment.py
- file: plugins/module_utils/acts/reset.py
  function: perform
  cut: if not attempt.is_at
  test: tests/node/test_last_moment.py tests/node/test_reset.py tests/node/test_guards.py
- file: plugins/module_utils/acts/reload.py
  function: perform
  cut: if not attempt.is_at
  test: tests/node/test_last_moment.py
- file: plugins/module_utils/acts/restart.py
  function: issue
  cut: if not attempt.is_at
  test: tests/node/test_last_moment.py
- file: plugins/module_utils/acts/attempt.py
  function: may_begin
  cut: if lease.confirm
  test: tests/node/test_last_moment.py tests/node/test_reset.py tests/node/test_crashes.py tests/node/test_reload.py
- file: plugins/module_utils/repair/lifecycle.py
  function: _decide
  cut: _refuse_repeat(
  test: tests/node/test_crashes.py
- file: plugins/module_utils/repair/lifecycle.py
  function: begin
  cut: debts.repay(run, settings)
  becomes: debts.Repaid()
  test: tests/node/test_crashes.py
- file: plugins/module_utils/acts/attempt.py
  function: restoring_on_failure
  cut: signal.signal(
  test: tests/node/test_last_moment.py
6 Only our own fence:
- file: plugins/module_utils/schedulers/fence.py
  function: _claim
  cut: if state.fenced and not (ours
  test: tests/node/test_fence.py
- file: plugins/module_utils/schedulers/fence.py
  function: _claim
  cut: if self.policy.already_fenced
  test: tests/node/test_fence.py
- file: plugins/module_utils/schedulers/fence.py
  function: _claim
  cut: _require_no_obstacle(
  test: tests/unit/test_fence.py
- file: plugins/module_utils/schedulers/fence.py
  function: own
  cut: if not state.fenced
  test: tests/unit/test_fence.py
- file: plugins/module_utils/schedulers/fence.py
  function: own
  cut: 'if marker.run != '
  test: tests/unit/test_fence.py
- file: plugins/module_utils/schedulers/fence.py
  function: put_up
  cut: self.require_same_machine(
  test: tests/unit/test_fence.py
- file: plugins/module_utils/schedulers/fence.py
  function: put_up
  cut: self.own(self.scheduler.read())
  test: tests/unit/test_fence.py
- file: plugins/module_utils/schedulers/fence.py
  function: release
  cut: self.own(state)
  becomes: Marker.parse(state.reason)
  test: tests/unit/test_fence.py
- file: plugins/module_utils/schedulers/drain.py
  function: _push
  cut: self.fence.own(
  test: tests/unit/test_fence.py
- file: plugins/module_utils/schedulers/marker.py
  function: parse
  cut: ' and reason == _sealed(reason.rpartition(" #")[0])'
  becomes: ''
  test: tests/unit/test_fence.py tests/unit/test_slurm.py tests/node/test_fence.py
- file: plugins/module_utils/acts/attempt.py
  function: may_begin
  cut: if not run.fenced
  test: tests/node/test_guards.py tests/node/test_reset.py tests/node/test_last_moment.py
- file: roles/gpu_reset/tasks/act.yml
  cut: 'runbook_fence_state: drained'
  becomes: 'runbook_fence_state: query'
  test: tests/playbooks/test_last_fence_check.py -k gpu_reset
- file: roles/driver_reload/tasks/act.yml
  cut: 'runbook_fence_state: drained'
  becomes: 'runbook_fence_state: query'
  test: tests/playbooks/test_last_fence_check.py -k driver_reload
- file: roles/drain_and_reboot/tasks/act.yml
  cut: 'runbook_fence_state: restarting'
  becomes: 'runbook_fence_state: query'
  test: tests/playbooks/test_last_fence_check.py -k drain_and_reboot
- file: roles/power_cycle/tasks/act.yml
  cut: 'runbook_fence_state: restarting'
  becomes: 'runbook_fence_state: query'
  test: tests/playbooks/test_last_fence_check.py -k power_cycle
7 Users' work is not killed:
- file: plugins/module_utils/schedulers/drain.py
  function: wait
  cut: 'if work:'
  test: tests/node/test_work.py tests/node/test_fence.py
- file: plugins/module_utils/schedulers/drain.py
  function: _push
  cut: if hung and not
  test: tests/node/test_work.py tests/node/test_restart.py
- file: plugins/module_utils/schedulers/drain.py
  function: _push
  cut: policy.drain_policy == "restart" and run.drained_for
  becomes: run.drained_for
  test: tests/node/test_work.py tests/node/test_fence.py
- file: plugins/module_utils/acts/reset.py
  function: prepare
  cut: freeing.require_no_users(
  test: tests/node/test_last_moment.py tests/node/test_reset.py
- file: plugins/module_utils/acts/reset.py
  function: perform
  cut: freeing.require_released(
  test: tests/node/test_last_moment.py
- file: plugins/module_utils/acts/reload.py
  function: prepare
  cut: freeing.require_no_users(
  test: tests/node/test_last_moment.py tests/node/test_reload.py
- file: plugins/module_utils/acts/reload.py
  function: perform
  cut: freeing.require_released(
  test: tests/node/test_last_moment.py
- file: plugins/module_utils/acts/restart.py
  function: prepare
  cut: freeing.require_no_users(
  test: tests/node/test_last_moment.py tests/node/test_restart.py
- file: plugins/module_utils/acts/restart.py
  function: issue
  cut: freeing.require_no_users(
  test: tests/node/test_last_moment.py tests/node/test_restart.py
- file: plugins/module_utils/repair/validation.py
  function: require_clear
  cut: freeing.require_released(
  test: tests/node/test_deep_test.py tests/node/test_burn_in.py
8 Every wait has a deadline:
- file: plugins/module_utils/base/probe.py
  function: report
  cut: 'if timed_out:'
  test: tests/unit/test_probe.py
- file: plugins/module_utils/base/probe.py
  function: _serve
  cut: signal.alarm(
  test: tests/unit/test_probe.py
- file: plugins/module_utils/evidence/collect.py
  function: take
  cut: 'None if snapshot.stuck_probes else '
  becomes: ''
  test: tests/node/test_ledger.py
- file: plugins/module_utils/schedulers/drain.py
  function: wait
  cut: is_late=wait >= left
  becomes: is_late=False
  test: tests/node/test_work.py tests/node/test_fence.py
9 Evidence before action:
- file: plugins/module_utils/repair/lifecycle.py
  function: begin
  cut: seen.keep_as_evidence(
  test: tests/node/test_ledger.py
- file: plugins/module_utils/acts/attempt.py
  function: look_again
  cut: seen.keep_as_evidence(
  test: tests/node/test_reset.py tests/node/test_ledger.py
10 Release only on proof:
- file: plugins/module_utils/schedulers/fence.py
  function: release
  cut: if not self.run.validated
  test: tests/unit/test_fence.py tests/node/test_fence.py tests/node/test_validation.py
- file: plugins/module_utils/repair/validation.py
  function: validate
  cut: 'if stop:'
  test: tests/node/test_validation.py
- file: plugins/module_utils/repair/validation.py
  function: validate
  cut: if book.debts and not any
  test: tests/node/test_validation.py tests/node/test_reset.py
- file: plugins/module_utils/repair/examination.py
  function: examine
  cut: '[gpu for gpu in idle.snapshot.gpus if not gpu.lost]'
  becomes: '[]'
  test: tests/node/test_validation.py
- file: plugins/module_utils/repair/examination.py
  function: examine
  cut: _ask_dcgm(idle.snapshot, trials, level, settings)
  becomes: Report([])
  test: tests/node/test_validation.py
- file: plugins/module_utils/schedulers/fence.py
  function: release
  cut: 'if not state.responding:'
  test: tests/unit/test_fence.py
- file: plugins/module_utils/schedulers/fence.py
  function: release
  cut: if state.shortfall
  test: tests/unit/test_fence.py
- file: plugins/module_utils/schedulers/fence.py
  function: release
  cut: if state.fenced or not
  test: tests/unit/test_fence.py
11 Stop switches:
- file: plugins/module_utils/repair/guards.py
  function: stop_switch
  cut: if settings.stop
  test: tests/node/test_guards.py
- file: plugins/module_utils/repair/guards.py
  function: stop_switch
  cut: if host.path
  test: tests/node/test_guards.py
- file: plugins/module_utils/repair/lifecycle.py
  function: begin
  cut: guards.stop_switch(
  test: tests/node/test_guards.py tests/node/test_last_moment.py
- file: plugins/module_utils/acts/attempt.py
  function: may_begin
  cut: guards.stop_switch(
  test: tests/node/test_guards.py tests/node/test_last_moment.py
- file: plugins/module_utils/acts/freeing.py
  function: change
  cut: guards.stop_switch(
  test: tests/node/test_guards.py tests/node/test_last_moment.py
- file: plugins/module_utils/acts/reset.py
  function: perform
  cut: guards.stop_switch(
  test: tests/node/test_guards.py tests/node/test_last_moment.py
- file: plugins/module_utils/acts/reload.py
  function: perform
  cut: guards.stop_switch(
  test: tests/node/test_guards.py tests/node/test_last_moment.py
- file: plugins/module_utils/acts/restart.py
  function: issue
  cut: guards.stop_switch(
  test: tests/node/test_guards.py tests/node/test_last_moment.py
- file: plugins/module_utils/repair/validation.py
  function: require_clear
  cut: guards.stop_switch(
  test: tests/node/test_deep_test.py tests/node/test_burn_in.py
12 A small blast radius:
- file: plugins/action/begin.py
  function: _step
  cut: guards.blast_radius(
  test: tests/playbooks/test_gpu_reset.py::test_refusals_change_nothing
- file: plugins/module_utils/repair/lifecycle.py
  function: begin
  cut: guards.not_the_controller(
  test: tests/node/test_guards.py
Fleet:
- file: gpu_runbooks/engine/admission.py
  function: refusal
  cut: '_breaker, '
  becomes: ''
  test: tests/unit/test_admission.py tests/unit/test_budgets.py
- file: gpu_runbooks/engine/admission.py
  function: refusal
  cut: '_others, '
  becomes: ''
  test: tests/unit/test_admission.py tests/unit/test_budgets.py
- file: gpu_runbooks/engine/admission.py
  function: refusal
  cut: '*[_out_of_service] * takes_out, '
  becomes: ''
  test: tests/unit/test_admission.py tests/unit/test_budgets.py
- file: gpu_runbooks/engine/admission.py
  function: refusal
  cut: ', _in_repair'
  becomes: ''
  test: tests/unit/test_admission.py tests/unit/test_budgets.py
- file: gpu_runbooks/engine/gatekeeper.py
  function: refusal_of_repair
  cut: '[self.inventory.racks.get(node)]'
  becomes: '[]'
  test: tests/unit/test_budgets.py
- file: gpu_runbooks/engine/gatekeeper.py
  function: refusal_of_repair
  cut: if paused :=
  test: tests/unit/test_control.py tests/unit/test_budgets.py
- file: gpu_runbooks/engine/gatekeeper.py
  function: refusal_of_look
  cut: if is_full
  becomes: if False
  test: tests/unit/test_budgets.py tests/unit/test_control.py
- file: gpu_runbooks/engine/execution.py
  function: _is_told_to_stop
  cut: 'is_halted or '
  becomes: ''
  test: tests/unit/test_control.py tests/unit/test_budgets.py
- file: gpu_runbooks/engine/execution.py
  function: _is_told_to_stop
  cut: ' or books.incidents.is_to_be_cancelled(self.incident.id)'
  becomes: ''
  test: tests/unit/test_control.py
- file: gpu_runbooks/engine/execution.py
  function: _beat
  cut: 'not is_ours or '
  becomes: ''
  test: tests/unit/test_control.py tests/unit/test_incidents.py tests/unit/test_store.py tests/unit/test_outages.py
- file: gpu_runbooks/engine/permission.py
  function: grant
  cut: if self.mode(node, runbook) is Mode.OBSERVE
  test: tests/unit/test_approvals.py tests/unit/test_control.py
- file: gpu_runbooks/engine/permission.py
  function: grant
  cut: ' and name not in self.settings.needs_approval'
  becomes: ''
  test: tests/unit/test_approvals.py
- file: gpu_runbooks/engine/permission.py
  function: grant
  cut: ' and not is_rejected'
  becomes: ''
  test: tests/unit/test_approvals.py
- file: gpu_runbooks/engine/permission.py
  function: grant
  cut: ' and (when_down or not incident.is_silent)'
  becomes: ''
  test: tests/unit/test_outages.py tests/unit/test_approvals.py
- file: gpu_runbooks/engine/approval.py
  function: stands
  cut: ' and self.expires_at > now'
  becomes: ''
  test: tests/unit/test_approvals.py
- file: gpu_runbooks/engine/reception.py
  function: _file
  cut: books.incidents.listening_to(node)
  becomes: None
  test: tests/unit/test_reception.py
- file: gpu_runbooks/engine/reconciler.py
  function: _next_rung
  cut: status.climbs or repair.reason is Reason.OTHER_FAULT
  becomes: 'True'
  test: tests/unit/test_deciding.py tests/unit/test_incidents.py
- file: roles/runbook/tasks/approval.yml
  cut: '- runbook_run.acts'
  becomes: '- false'
  test: tests/runner/test_commands.py::test_approval_history_and_text_that_stays_text
