---
# By the guards of docs/safety.md. removal.py says what the keys mean.
1 The node is the evidence:
  - file: plugins/module_utils/lifecycle/recent_evidence.py
    function: take
    cut: ' and kernel_log.log_position(settings.probe_timeout) == snapshot.log.position'
    becomes: ''
    test: tests/node/test_recent_evidence.py::test_the_node_is_read_again_after
    backed_by: each repair inspects the node again before it acts
  - file: plugins/module_utils/lifecycle/precheck.py
    function: _decide
    cut: _refuse_needless_power_cycle(
    test: tests/node/test_restart.py::test_a_silent_node_that_answers_again_is_power_cycled_only_if_its_fault_needs_that
    backed_by: a node that Slurm hears from is not called dead
  - file: plugins/module_utils/lifecycle/precheck.py
    function: _decide
    cut: causes or run.force
    becomes: 'True'
    test: tests/node/test_guards.py::test_without_a_fault_nothing_changes_and_it_says_how_to_force
    simulation: --disturbances playbook_by_hand run_by_hand
  - file: plugins/module_utils/model/node_history.py
    function: watermark
    cut: mark and mark.boot_id == boot_id
    becomes: 'False'
    test: tests/node/test_validation.py::test_each_kind_of_harm_keeps_the_node_out
    simulation: --seed 1
  - file: plugins/module_utils/model/node_history.py
    function: watermark
    cut: ' and mark.boot_id == boot_id'
    becomes: ''
    test: tests/node/test_ledger.py::test_a_watermark_of_another_boot_hides_no_xid
    backed_by: the Xid's live symptom is found too
  - file: plugins/module_utils/lifecycle/precheck.py
    function: _acquire_and_decide
    cut: inspected.record(
    test: tests/node/test_ladder.py::test_a_reload_that_cannot_read_the_gpus_restores_the_limit_as_we_last_set_it
    backed_by: the inspection before the act records the fault
  - file: plugins/module_utils/actions/reload.py
    function: prepare
    cut: if not inspected.diagnosis.faults
    test: tests/node/test_last_moment.py::test_a_driver_whose_fault_no_longer_counts_is_not_reloaded
    backed_by: the pre-check refuses a node without a fault
  - file: plugins/module_utils/lifecycle/liveness.py
    function: require_dead
    cut: 'if not (run.force'
    test: tests/unit/test_liveness.py::test_not_dead_unless_a_person_forces_it
    backed_by: a node that Slurm hears from is not fenced as dead
  - file: plugins/module_utils/lifecycle/fence.py
    function: _require_still_silent
    cut: 'if self.run.node_is_down'
    test: tests/unit/test_fence.py::test_a_dead_node_that_is_back_in_service_is_fenced_only_by_force
    simulation: --faults unreachable --disturbances playbook_by_hand
  - file: plugins/module_utils/actions/fence_step.py
    function: _announce_restart
    cut: 'if fence.run.node_is_down'
    test: tests/unit/test_fence.py::test_a_dead_node_that_the_scheduler_hears_from_again_keeps_its_power
    simulation: --faults unreachable --disturbances playbook_by_hand run_by_hand
  - file: plugins/module_utils/lifecycle/ledger.py
    function: update_ledger
    cut: _only_watermarks(ledger)
    becomes: '""'
    test: tests/node/test_ledger.py::test_an_xid_that_was_repaired_does_not_return_with_the_loss_of_the_ledger
    simulation: --faults xid119 long_job --disturbances lose_ledger playbook_by_hand run_by_hand
2 Could not check:
  - file: plugins/module_utils/lifecycle/liveness.py
    function: _is_dead
    cut: heard == {NOTHING}
    becomes: PING not in heard
    test: tests/unit/test_liveness.py::test_not_dead_unless_a_person_forces_it
    needs: a silent node whose scheduler cannot say, and whose neighbours cannot be asked
  - file: plugins/module_utils/lifecycle/precheck.py
    function: _calls_for
    cut: finding.verdict is Verdict.FAULTY
    becomes: finding.verdict in (Verdict.FAULTY, Verdict.UNKNOWN)
    test: tests/node/test_guards.py::test_a_source_that_cannot_be_read_justifies_nothing
    needs: a source that cannot be read
  - file: plugins/module_utils/lifecycle/validation.py
    function: blocks_release
    cut: ', Verdict.UNKNOWN'
    becomes: ','
    test: tests/node/test_validation.py::test_each_kind_of_harm_keeps_the_node_out
    needs: a source that cannot be read
  - file: plugins/module_utils/lifecycle/precheck.py
    function: _open_repair
    cut: None if run.only_releases and not (run.acts or handed_over) else mark
    becomes: mark
    test: tests/node/test_restart.py::test_an_unknown_xid_keeps_a_node_that_was_fenced_while_down_out_until_it_has_a_rule
    needs: an Xid that no rule knows
  - file: plugins/module_utils/lifecycle/quiesce.py
    function: require_released
    cut: if report.error
    test: tests/node/test_last_moment.py::test_nothing_is_begun_under_a_user_nor_when_users_cannot_be_seen
    needs: a source that cannot be read
  - file: plugins/action/begin.py
    function: _step
    cut: liveness.is_silence(failure.message)
    becomes: 'True'
    test: tests/playbooks/test_dead_or_not.py::test_only_a_node_that_is_silent_counts_as_dead
    needs: an SSH failure other than silence
3 A GPU is its UUID:
  - file: plugins/module_utils/lifecycle/guards.py
    function: resolve_gpu
    cut: '"NVML" in snapshot.unread or '
    becomes: ''
    test: tests/node/test_guards.py::test_an_index_is_refused_while_only_nvidia_smi_lists_the_gpus
    needs: a source that cannot be read
  - file: plugins/module_utils/lifecycle/guards.py
    function: resolve_gpu
    cut: ' or any(missing_gpus(snapshot, history, settings.expected_gpus))'
    becomes: ''
    test: tests/node/test_guards.py::test_an_index_is_refused_while_a_gpu_is_missing
    needs: a GPU that is named by its index
  - file: plugins/module_utils/components/nvidia/node_checks.py
    function: expected_gpu_count
    cut: ', by_baseboard, by_scheduler'
    becomes: ', by_scheduler'
    test: tests/node/test_gpu_count.py::test_a_baseboard_with_nvswitches_needs_no_record_to_miss_a_gpu
    backed_by: the scheduler's record gives the count
  - file: plugins/module_utils/components/nvidia/node_checks.py
    function: expected_gpu_count
    cut: ', by_baseboard, by_scheduler'
    becomes: ''
    test: tests/node/test_gpu_count.py::test_a_baseboard_with_nvswitches_needs_no_record_to_miss_a_gpu
    simulation: --faults gpu_absent
  - file: plugins/module_utils/components/nvidia/node_checks.py
    function: expected_gpu_count
    cut: '0 if _may_be_slices(history.scheduler_gpus, snapshot) else '
    becomes: ''
    test: tests/node/test_gpu_count.py::test_slices_and_replicas_are_not_missing_gpus
    needs: MIG, or shared GPUs
4 One run a node:
  - file: plugins/module_utils/lifecycle/lease.py
    function: acquire
    cut: require_free(
    test: tests/node/test_guards.py::test_one_run_a_node_and_nobody_probes_it_meanwhile
    backed_by: the epoch stops the earlier run
  - file: plugins/module_utils/lifecycle/precheck.py
    function: _preview
    cut: lease.require_free(
    test: tests/node/test_ledger.py::test_check_mode_stays_off_a_node_under_repair
    needs: check mode during another run's repair
  - file: plugins/module_utils/lifecycle/lease.py
    function: held
    cut: "if not ledger.lease or (ledger.lease.run, ledger.epoch) != (run.id, run.epoch):"
    becomes: "if not ledger.lease:\n            ledger.lease = Lease(run.id, run.runbook, 0)\n        if False:"
    test: tests/node/test_guards.py::test_a_replaced_run_can_change_nothing
    simulation: --faults xid119 --disturbances stall_step
  - file: plugins/module_utils/lifecycle/lease.py
    function: acquire
    cut: ledger.epoch += 1
    test: tests/node/test_ledger.py::test_the_epoch_stops_an_earlier_run_of_the_same_name_even_from_restoring
    simulation: --seed 1
  - file: plugins/module_utils/lifecycle/lease.py
    function: action_lock
    cut: if not host.poll
    test: tests/node/test_last_moment.py::test_a_reset_that_outlives_its_module_keeps_every_other_step_away
    needs: a command that outlives its module
  - file: plugins/module_utils/lifecycle/precheck.py
    function: _acquire_and_decide
    cut: lease.await_orphan(
    test: tests/node/test_last_moment.py::test_a_reset_that_outlives_its_module_keeps_every_other_step_away
    needs: a command that outlives its module
  - file: plugins/module_utils/lifecycle/fence.py
    function: apply
    cut: self.require_lease()
    test: tests/node/test_guards.py::test_a_run_past_its_lease_does_not_fence
    needs: a step that outlasts its lease
  - file: plugins/module_utils/lifecycle/fence.py
    function: release
    cut: self.require_lease()
    test: tests/unit/test_fence.py::test_a_run_past_its_lease_neither_releases_nor_moves_work
    needs: a step that outlasts its lease
  - file: plugins/module_utils/lifecycle/fence.py
    function: reserve
    cut: self.require_lease()
    test: tests/unit/test_fence.py::test_a_run_past_its_lease_neither_releases_nor_moves_work
    needs: a step that outlasts its lease
  - file: plugins/module_utils/lifecycle/ledger.py
    function: update_ledger
    cut: if not host.poll
    test: tests/node/test_ledger.py::test_it_is_not_written_while_another_process_has_it
    needs: two processes inside one write of the ledger
5 Intent first:
  - file: plugins/module_utils/base/host.py
    function: write_durably
    cut: os.fsync(stream
    test: tests/node/test_ledger.py::test_a_change_is_synced_before_it_takes_the_old_ones_place_and_the_folder_after
    needs: a power cut during a write
  - file: plugins/module_utils/lifecycle/quiesce.py
    function: change
    cut: rollback.record(
    test: tests/node/test_crashes.py::test_the_next_run_restores_and_finishes
    simulation: --seed 1
  - file: plugins/module_utils/actions/reset.py
    function: perform
    cut: attempts.advance(
    test: tests/node/test_crashes.py::test_an_act_is_tried_once_more_and_then_left_to_a_person_on_the_same_rung
    simulation: --seed 1
  - file: plugins/module_utils/actions/reload.py
    function: perform
    cut: attempts.advance(
    test: tests/node/test_last_moment.py::test_a_reload_is_written_down_before_a_module_goes_and_is_done_once
    backed_by: the rollback loads the new driver, which ends the fault
  - file: plugins/module_utils/actions/reset.py
    function: perform
    cut: if not attempts.is_at
    test: tests/node/test_reset.py::test_a_plan_is_carried_out_once
    backed_by: the lease is confirmed again before the act
  - file: plugins/module_utils/actions/reload.py
    function: perform
    cut: if not attempts.is_at
    test: tests/node/test_last_moment.py::test_a_reload_is_written_down_before_a_module_goes_and_is_done_once
    backed_by: the lease is confirmed again before the act
  - file: plugins/module_utils/lifecycle/fence.py
    function: apply
    cut: self._resume_power_cut(
    test: tests/node/test_restart.py::test_a_power_cycle_that_only_the_fence_knows_of_is_judged_and_not_repeated
    simulation: --faults unreachable --disturbances kill_playbook kill_step kill_runner
  - file: plugins/module_utils/actions/restart.py
    function: issue
    cut: if not attempts.is_at
    test: tests/node/test_last_moment.py::test_a_reboot_is_issued_once
    backed_by: the lease is confirmed again before the act
  - file: plugins/module_utils/lifecycle/attempts.py
    function: may_begin
    cut: if lease.confirm
    test: tests/node/test_last_moment.py::test_a_reload_is_written_down_before_a_module_goes_and_is_done_once
    backed_by: the pre-check resumes an act that was issued
  - file: plugins/module_utils/lifecycle/precheck.py
    function: _decide
    cut: _refuse_repeat(
    test: tests/node/test_crashes.py::test_an_incident_never_gets_a_second_reset_after_a_failed_one
    simulation: --seed 1
  - file: plugins/module_utils/lifecycle/precheck.py
    function: _restore
    cut: rollback.restore(run, settings)
    becomes: rollback.Restored()
    test: tests/node/test_crashes.py::test_the_next_run_restores_and_finishes
    backed_by: the run's last step restores too
  - file: plugins/module_utils/lifecycle/attempts.py
    function: restoring_on_failure
    cut: signal.signal(
    test: tests/node/test_last_moment.py::test_a_dropped_connection_does_not_interrupt_an_act
    needs: a hang-up signal
  - file: plugins/module_utils/lifecycle/attempts.py
    function: review_interrupted
    cut: 'if not counts:'
    test: tests/node/test_crashes.py::test_an_act_that_was_issued_and_never_made_keeps_its_rung
    simulation: --disturbances kill_step
  - file: plugins/module_utils/lifecycle/attempts.py
    function: review_interrupted
    cut: ' or restart_is_under_way(attempt, settings)'
    becomes: ''
    test: tests/node/test_crashes.py::test_a_reboot_that_may_be_under_way_is_not_issued_again
    needs: a shutdown that takes time
  - file: plugins/module_utils/lifecycle/precheck.py
    function: _decide
    cut: 'attempts.require_a_try_left('
    test: tests/node/test_crashes.py::test_an_act_is_tried_once_more_and_then_left_to_a_person_on_the_same_rung
    needs: a check of acts that were cut short, which change nothing
  - file: plugins/module_utils/lifecycle/ledger.py
    function: update_ledger
    cut: '_back_up('
    test: tests/node/test_ledger.py::test_a_ledger_that_is_lost_during_a_repair_leaves_nothing_stopped
    simulation: --seed 1
  - file: plugins/module_utils/lifecycle/ledger.py
    function: load_ledger
    cut: _content(source) or _content(host.path(_BACKUP))
    becomes: (source.read_bytes() or b" ") if source.exists() else _content(host.path(_BACKUP))
    test: tests/node/test_ledger.py::test_a_ledger_with_nothing_in_it_keeps_no_repair_back
    simulation: --faults xid79 --disturbances lose_ledger
6 Only our own fence:
  - file: plugins/module_utils/lifecycle/fence.py
    function: _claim
    cut: if state.fenced and not (ours
    test: tests/node/test_fence.py::test_someone_elses_fence_is_kept_until_handed_over
    simulation: --seed 1
  - file: plugins/module_utils/lifecycle/fence.py
    function: _claim
    cut: if not state.fenced and (self.policy.already_fenced
    test: tests/node/test_fence.py::test_an_undrain_cancels_the_run_and_the_incident
    simulation: --seed 1
  - file: plugins/module_utils/lifecycle/fence.py
    function: _claim
    cut: _require_no_obstacle(
    test: tests/unit/test_fence.py::test_a_node_in_a_state_that_is_not_ours_to_change_is_not_fenced
    needs: a Slurm state other than a drain
  - file: plugins/module_utils/lifecycle/fence.py
    function: require_owned
    cut: if not state.fenced
    test: tests/unit/test_fence.py::test_a_fence_is_read_back
    backed_by: a node with no fence has no marker of ours either
  - file: plugins/module_utils/lifecycle/fence.py
    function: require_owned
    cut: 'if marker.run != '
    test: tests/unit/test_fence.py::test_no_step_goes_on_once_the_fence_is_not_this_runs
    backed_by: the lease is confirmed again before the act
  - file: plugins/module_utils/lifecycle/fence.py
    function: apply
    cut: self.require_same_machine(
    test: tests/unit/test_fence.py::test_another_machines_node_is_left_alone
    needs: a wrong node name
  - file: plugins/module_utils/lifecycle/fence.py
    function: apply
    cut: self.require_owned(self.scheduler.read())
    test: tests/unit/test_fence.py::test_a_fence_is_read_back
    backed_by: the Slurm client reads its write back
  - file: plugins/module_utils/lifecycle/fence.py
    function: release
    cut: self.require_owned(state)
    becomes: Marker.parse(state.reason)
    test: tests/unit/test_fence.py::test_no_step_goes_on_once_the_fence_is_not_this_runs
    simulation: --disturbances drain
  - file: plugins/module_utils/lifecycle/drain.py
    function: _work
    cut: self._fence.require_owned(
    test: tests/unit/test_fence.py::test_no_step_goes_on_once_the_fence_is_not_this_runs
    simulation: --seed 1
  - file: plugins/module_utils/model/marker.py
    function: parse
    cut: ' or reason != _with_checksum(reason.rpartition(" #")[0])'
    becomes: ''
    test: tests/unit/test_slurm.py::test_a_marker_is_known_again_whatever_it_quotes
    needs: a person who edits our reason
  - file: plugins/module_utils/lifecycle/attempts.py
    function: may_begin
    cut: if not run.fenced
    test: tests/node/test_reset.py::test_it_needs_the_lease_and_the_fence
    needs: a module that is called outside a runbook
  - file: roles/gpu_reset/tasks/act.yml
    cut: 'runbook_fence_state: reserved'
    becomes: 'runbook_fence_state: query'
    test: tests/playbooks/test_last_fence_check.py -k gpu_reset
    simulation: --faults xid119 --disturbances drain undrain
  - file: roles/driver_reload/tasks/act.yml
    cut: "reserved\n\n    - name: Unload"
    becomes: "query\n\n    - name: Unload"
    test: tests/playbooks/test_last_fence_check.py -k driver_reload
    simulation: --faults driver_mismatch --disturbances drain undrain
  - file: roles/drain_and_reboot/tasks/act.yml
    cut: 'runbook_fence_state: restarting'
    becomes: 'runbook_fence_state: query'
    test: tests/playbooks/test_last_fence_check.py -k drain_and_reboot
    simulation: --faults xid79 --disturbances drain undrain
  - file: roles/runbook/tasks/cut_power.yml
    cut: 'runbook_fence_state: restarting'
    becomes: 'runbook_fence_state: query'
    test: tests/playbooks/test_last_fence_check.py -k power_cycle
    simulation: --faults xid79_cold --disturbances drain undrain
  - file: plugins/module_utils/schedulers/kubernetes.py
    function: _own_reason
    cut: ' and not any(map(_is_applied, _cordons(node)))'
    becomes: ''
    test: tests/integration/test_kubernetes.py::test_a_cordon_that_is_applied_on_top_of_ours_is_never_lifted
    needs: Kubernetes
  - file: plugins/module_utils/schedulers/slurm.py
    function: fence
    cut: self._restore_foreign_drain(log.foreign_reason(reason))
    test: tests/node/test_slurm_window.py::test_their_drain_is_put_back
    simulation: --faults stuck_job --disturbances drain
  - file: plugins/module_utils/schedulers/slurm.py
    function: fence
    cut: if self._for_release in previous.leftover
    test: tests/node/test_slurm_window.py::test_after_a_kill_the_node_stays_out_and_the_next_run_puts_it_back
    simulation: --faults remap_pending --disturbances drain kill_playbook kill_step --bursts
  - file: plugins/module_utils/schedulers/slurm.py
    function: fence
    cut: _require_unchanged(previous, before)
    test: tests/node/test_slurm_check.py::test_a_drain_that_comes_between_its_reading_and_its_write_stays
    simulation: --seed 1
  - file: plugins/module_utils/lifecycle/fence.py
    function: _claim
    cut: ' or self._was_fenced_unnoticed()'
    becomes: ''
    test: tests/node/test_slurm_window.py::test_an_undrain_cancels_the_incident_of_a_run_that_died_before_it_reported_its_fence
    simulation: --disturbances undrain kill_playbook
  - file: plugins/module_utils/schedulers/slurm.py
    function: fence
    cut: elif Marker.parse(previous.reason)
    becomes: elif False
    test: tests/node/test_slurm_window.py::test_after_a_kill_the_node_stays_out_and_the_next_run_puts_it_back
    simulation: --faults stuck_job --disturbances drain kill_step --bursts
  - file: plugins/module_utils/schedulers/slurm.py
    function: fence
    cut: not (keep_drained and not Marker.parse(before.reason))
    becomes: bool(Marker.parse(before.reason))
    test: tests/node/test_slurm_window.py::test_a_takeover_does_not_undo_an_undrain
    simulation: --faults nhc_drain --disturbances undrain
7 Users' work is not killed:
  - file: plugins/module_utils/actions/fence_step.py
    function: _reserve_and_check
    cut: fence.reserve()
    becomes: 'False'
    test: tests/playbooks/test_reservation.py -k gpu_reset
    simulation: --disturbances undrain
  - file: plugins/module_utils/lifecycle/drain.py
    function: advance
    cut: 'if not work:'
    becomes: 'if True:'
    test: tests/node/test_work.py::test_a_job_on_the_other_gpus_is_still_waited_for
    backed_by: the check before the act waits for jobs too
  - file: plugins/module_utils/lifecycle/drain.py
    function: _move
    cut: self._require_approval_for_hung(
    test: tests/node/test_work.py::test_a_job_on_a_lost_gpu_is_not_waited_for_and_not_ended_without_approval
    backed_by: a reboot's approval names the hung job
  - file: plugins/module_utils/lifecycle/drain.py
    function: _fate
    cut: self._policy.drain_policy == "restart"
    becomes: 'True'
    test: tests/node/test_work.py::test_a_job_on_the_other_gpus_is_still_waited_for
    simulation: --seed 1
  - file: plugins/module_utils/actions/reset.py
    function: prepare
    cut: quiesce.require_no_users(
    test: tests/node/test_reset.py::test_a_users_process_stops_it_before_anything_is_touched
    backed_by: the holders are checked three times before a reset
  - file: plugins/module_utils/actions/reset.py
    function: perform
    cut: quiesce.require_released(
    test: tests/node/test_last_moment.py::test_a_user_who_comes_after_that_stops_the_act_before_it_is_issued
    backed_by: the holders are checked three times before a reset
  - file: plugins/module_utils/actions/reload.py
    function: prepare
    cut: quiesce.require_no_users(
    test: tests/node/test_last_moment.py::test_nothing_is_begun_under_a_user_nor_when_users_cannot_be_seen
    needs: a user's process that Slurm does not know, under a reload or a reboot
  - file: plugins/module_utils/actions/reload.py
    function: perform
    cut: quiesce.require_released(
    test: tests/node/test_last_moment.py::test_a_user_who_comes_after_that_stops_the_act_before_it_is_issued
    needs: a user's process that Slurm does not know, under a reload or a reboot
  - file: plugins/module_utils/actions/restart.py
    function: prepare
    cut: quiesce.require_no_users(
    test: tests/node/test_last_moment.py::test_nothing_is_begun_under_a_user_nor_when_users_cannot_be_seen
    needs: a user's process that Slurm does not know, under a reload or a reboot
  - file: plugins/module_utils/actions/restart.py
    function: issue
    cut: quiesce.require_no_users(
    test: tests/node/test_restart.py::test_a_job_that_starts_after_the_last_fence_check_stops_the_reboot
    needs: a user's process that Slurm does not know, under a reload or a reboot
  - file: plugins/module_utils/lifecycle/validation.py
    function: require_clear
    cut: quiesce.require_released(
    test: tests/node/test_deep_test.py::test_no_load_starts_after_a_stop_switch_or_a_user_that_came_behind_the_fence
    needs: a deep test
  - file: plugins/module_utils/lifecycle/drain.py
    function: _move
    cut: 'self._mover.require_approval('
    test: tests/node/test_work.py::test_an_approval_covers_neither_another_job_nor_another_fate
    needs: a job that takes another's place
  - file: plugins/module_utils/lifecycle/drain.py
    function: _move
    cut: 'if self._mover.checkpoint(others):'
    becomes: 'if self._mover.checkpoint(others) and False:'
    test: tests/node/test_work.py::test_the_task_that_signals_a_job_does_not_requeue_it_and_an_undrain_stops_the_next
    simulation: --faults restart_policy --disturbances pause undrain drain
  - file: plugins/module_utils/actions/fence_step.py
    function: restart_job
    cut: '_require_still_running('
    test: tests/node/test_work.py::test_a_job_that_takes_a_stalled_ones_place_is_not_restarted
    needs: a job that takes another's place
  - file: plugins/module_utils/schedulers/kubernetes.py
    function: reserve
    cut: self._kubectl.patch_node(
    test: tests/integration/test_kubernetes_scheduling.py::test_the_reservation_keeps_new_work_off_after_an_uncordon
    needs: Kubernetes
  - file: plugins/module_utils/schedulers/kubernetes_work.py
    function: _why_pinned
    cut: if tolerates_cordon(pod)
    test: tests/unit/test_kubernetes.py::test_a_pod_whose_replacement_would_ignore_the_cordon_is_pinned
    needs: Kubernetes
  - file: plugins/module_utils/model/job.py
    function: plan
    cut: said[self.fate]
    becomes: said[Fate.REQUEUE]
    test: tests/node/test_work.py::test_the_plan_and_the_record_say_what_becomes_of_a_job
    simulation: --faults no_requeue
  - file: gpu_runbooks/engine/views.py
    function: _approval
    cut: '[job.plan for job in it.jobs]'
    becomes: '[]'
    test: tests/playbooks/test_drain_approvals.py::test_an_approval_covers_the_jobs_that_it_named_and_no_other
    simulation: --faults restart_policy
8 Every wait has a deadline:
  - file: plugins/module_utils/base/probe.py
    function: report
    cut: 'if timed_out:'
    test: tests/unit/test_probe.py::test_what_came_before_a_hang_is_kept
    needs: a hung driver
  - file: plugins/module_utils/base/probe.py
    function: _run_child
    cut: signal.alarm(
    test: tests/unit/test_probe.py::test_a_child_ends_by_itself_if_its_parent_is_killed
    needs: a hung driver
  - file: plugins/module_utils/components/collect.py
    function: take
    cut: 'None if snapshot.stuck_probes else '
    becomes: ''
    test: tests/node/test_ledger.py::test_a_probe_that_is_stuck_keeps_later_inspections_off_the_driver
    needs: a hung driver
  - file: plugins/module_utils/lifecycle/drain.py
    function: _jobs_remain
    cut: self._wait_limit < self._until_deadline
    becomes: 'True'
    test: tests/node/test_work.py::test_a_job_on_the_other_gpus_is_still_waited_for
    simulation: --seed 1
9 Evidence before action:
  - file: plugins/module_utils/lifecycle/precheck.py
    function: _acquire_and_decide
    cut: inspected.save_evidence(
    test: tests/node/test_ledger.py::test_the_evidence_of_the_first_inspection_is_kept_among_the_last_hundred
    needs: a check of the evidence files, which change no repair
  - file: plugins/module_utils/lifecycle/attempts.py
    function: inspect_again
    cut: inspected.save_evidence(
    test: tests/node/test_reset.py::test_evidence_is_on_disk_before_the_reset_erases_it
    needs: a check of the evidence files, which change no repair
10 Release only on proof:
  - file: plugins/module_utils/lifecycle/fence.py
    function: release
    cut: if not self.run.validated
    test: tests/node/test_fence.py::test_no_release_without_validation
    needs: a module that is called outside a runbook
  - file: plugins/module_utils/lifecycle/validation.py
    function: validate
    cut: 'if stop:'
    test: tests/node/test_validation.py::test_each_kind_of_harm_keeps_the_node_out
    simulation: --seed 1
  - file: plugins/module_utils/lifecycle/validation.py
    function: validate
    cut: if ledger.rollback and not any
    test: tests/node/test_validation.py::test_a_healthy_node_does_not_pass_while_its_rollback_is_incomplete
    needs: a restore that fails
  - file: plugins/module_utils/lifecycle/validation.py
    function: examine
    cut: '[gpu for gpu in idle.snapshot.gpus if not gpu.lost]'
    becomes: '[]'
    test: tests/node/test_validation.py::test_each_kind_of_harm_keeps_the_node_out
    needs: a fault that only a load test or DCGM shows
  - file: plugins/module_utils/lifecycle/validation.py
    function: examine
    cut: _run_dcgm(idle.snapshot, trials, level, settings)
    becomes: Report([])
    test: tests/node/test_validation.py::test_each_kind_of_harm_keeps_the_node_out
    needs: a fault that only a load test or DCGM shows
  - file: plugins/module_utils/lifecycle/fence.py
    function: release
    cut: 'if not state.responding:'
    test: tests/unit/test_fence.py::test_a_node_that_the_scheduler_could_not_use_is_not_released
    needs: a node that Slurm cannot use after its repair
  - file: plugins/module_utils/lifecycle/fence.py
    function: release
    cut: if state.shortfall
    test: tests/unit/test_fence.py::test_a_node_that_the_scheduler_could_not_use_is_not_released
    needs: Kubernetes
  - file: plugins/module_utils/lifecycle/fence.py
    function: release
    cut: if state.fenced or not
    test: tests/unit/test_fence.py::test_a_release_that_does_not_hold_is_a_failure_and_leaves_a_fence
    needs: a node that Slurm cannot use after its repair
  - file: plugins/plugin_utils/ansible_compat/dropped_tasks.py
    function: queue_or_fail
    cut: if strategy._pending_results
    test: tests/playbooks/test_dropped_tasks.py::test_a_node_is_released_only_once_the_sites_check_has_run
    needs: Ansible's own workers
  - file: plugins/module_utils/schedulers/gpu_operator.py
    function: shortfall
    cut: if found < expected_gpus
    test: tests/unit/test_kubernetes.py::test_the_labels_tell_replicas_where_their_number_cannot
    needs: Kubernetes
11 Stop switches:
  - file: plugins/module_utils/lifecycle/guards.py
    function: stop_switch
    cut: if settings.stop
    test: tests/node/test_guards.py::test_the_stop_switches_work_before_and_during_a_run
    needs: a stop switch
  - file: plugins/module_utils/lifecycle/guards.py
    function: stop_switch
    cut: if host.path
    test: tests/node/test_guards.py::test_the_stop_switches_work_before_and_during_a_run
    needs: a stop switch
  - file: plugins/module_utils/lifecycle/precheck.py
    function: begin
    cut: guards.stop_switch(
    test: tests/node/test_guards.py::test_the_stop_switches_work_before_and_during_a_run
    needs: a stop switch
  - file: plugins/module_utils/lifecycle/attempts.py
    function: may_begin
    cut: guards.stop_switch(
    test: tests/node/test_last_moment.py::test_the_switch_stops_both_halves_of_an_act
    needs: a stop switch
  - file: plugins/module_utils/lifecycle/quiesce.py
    function: change
    cut: guards.stop_switch(
    test: tests/node/test_last_moment.py::test_the_switch_stops_the_freeing_at_its_next_step_and_all_is_put_back
    needs: a stop switch
  - file: plugins/module_utils/actions/reset.py
    function: perform
    cut: guards.stop_switch(
    test: tests/node/test_guards.py::test_the_switch_is_read_again_just_before_the_reset
    needs: a stop switch
  - file: plugins/module_utils/actions/reload.py
    function: perform
    cut: guards.stop_switch(
    test: tests/node/test_last_moment.py::test_the_switch_stops_both_halves_of_an_act
    needs: a stop switch
  - file: plugins/module_utils/actions/restart.py
    function: issue
    cut: guards.stop_switch(
    test: tests/node/test_last_moment.py::test_the_switch_stops_both_halves_of_an_act
    needs: a stop switch
  - file: plugins/module_utils/lifecycle/validation.py
    function: require_clear
    cut: guards.stop_switch(
    test: tests/node/test_deep_test.py::test_no_load_starts_after_a_stop_switch_or_a_user_that_came_behind_the_fence
    needs: a stop switch
12 A small blast radius:
  - file: plugins/action/begin.py
    function: _step
    cut: guards.blast_radius(
    test: tests/playbooks/test_gpu_reset.py::test_refusals_change_nothing
    needs: a play of several nodes
  - file: plugins/module_utils/lifecycle/precheck.py
    function: begin
    cut: guards.not_the_controller(
    test: tests/node/test_guards.py::test_the_controller_is_refused_unless_allowed
    needs: a play on the controller
Fleet:
  - file: gpu_runbooks/engine/execution.py
    function: _heartbeat
    cut: self._stop_requested |=
    test: tests/unit/test_outages.py::test_a_pause_stops_a_playbook_although_the_disk_is_full
    simulation: --faults restart_policy --disturbances pause fill_runners_disk
  - file: gpu_runbooks/engine/escalation.py
    function: already_tried
    cut: sorted({attempt.tried for attempt in ours})
    becomes: '[]'
    test: tests/unit/test_incidents.py::test_a_reboot_that_the_nodes_ledger_has_lost_is_not_repeated_by_the_next_incident
    simulation: --faults xid79_cold --disturbances lose_ledger cancel
  - file: gpu_runbooks/engine/controller.py
    function: _is_cancelled
    cut: runs_again and self.incident.may_need_rollback
    becomes: 'False'
    test: tests/unit/test_outages.py -k cancellation
    simulation: --faults incurable --disturbances cancel kill_step
  - file: gpu_runbooks/engine/budgets.py
    function: refusal
    cut: '_breaker, '
    becomes: ''
    test: tests/unit/test_admission.py::test_each_guard_at_its_limit
    needs: the breaker
  - file: gpu_runbooks/engine/budgets.py
    function: refusal
    cut: '_uninspected_nodes, '
    becomes: ''
    test: tests/unit/test_admission.py::test_each_guard_at_its_limit
    needs: the breaker
  - file: gpu_runbooks/engine/budgets.py
    function: refusal
    cut: '*[_out_of_service] * takes_out, '
    becomes: ''
    test: tests/unit/test_admission.py::test_each_guard_at_its_limit
    simulation: --seed 1
  - file: gpu_runbooks/engine/budgets.py
    function: refusal
    cut: ', _in_repair'
    becomes: ''
    test: tests/unit/test_admission.py::test_each_guard_at_its_limit
    simulation: --seed 1
  - file: gpu_runbooks/engine/admission.py
    function: admit_repair
    cut: '[self._racks.get(node)]'
    becomes: '[]'
    test: tests/unit/test_budgets.py::test_a_racks_budget_holds_back_only_that_rack
    needs: racks
  - file: gpu_runbooks/engine/admission.py
    function: admit_repair
    cut: if paused :=
    test: tests/unit/test_control.py::test_a_pause_stops_a_playbook_unless_it_has_begun_to_act
    simulation: --disturbances pause
  - file: gpu_runbooks/engine/admission.py
    function: admit_inspection
    cut: if is_full
    becomes: if False
    test: tests/unit/test_budgets.py::test_inspections_are_capped
    needs: more inspections at once than the limit
  - file: gpu_runbooks/engine/execution.py
    function: _must_stop
    cut: 'is_halted or '
    becomes: ''
    test: tests/unit/test_control.py::test_a_pause_stops_a_playbook_unless_it_has_begun_to_act
    simulation: --faults restart_policy --disturbances pause
  - file: gpu_runbooks/engine/execution.py
    function: _must_stop
    cut: tx.incidents.is_overruled(incident)
    becomes: 'False'
    test: tests/unit/test_control.py::test_cancel_during_a_playbook
    simulation: --faults restart_policy --disturbances cancel
  - file: gpu_runbooks/engine/execution.py
    function: _heartbeat
    cut: 'not is_ours or '
    becomes: ''
    test: tests/unit/test_control.py::test_a_playbook_whose_claim_another_runner_has_taken_does_not_act
    needs: a database outage that outlasts a claim
  - file: gpu_runbooks/engine/approvals.py
    function: grant
    cut: if self.mode(node, runbook) is Mode.OBSERVE
    test: tests/unit/test_approvals.py::test_modes_by_group_and_runbook_with_the_first_rule_winning
    needs: observe mode
  - file: gpu_runbooks/engine/approvals.py
    function: grant
    cut: ' and not self._needs_approval(name)'
    becomes: ''
    test: tests/unit/test_approvals.py::test_one_approval_covers_the_job_the_reboot_and_the_power_cycle
    simulation: --seed 1
  - file: gpu_runbooks/engine/approvals.py
    function: grant
    cut: ' and not is_rejected'
    becomes: ''
    test: tests/unit/test_approvals.py::test_a_rejection_also_holds_back_what_would_have_needed_nobody
    needs: a rejected plan with a runbook that needs no approval
  - file: gpu_runbooks/engine/approvals.py
    function: grant
    cut: ' and (when_down or not incident.is_unreachable)'
    becomes: ''
    test: tests/unit/test_outages.py::test_a_node_that_has_missed_one_inspection_gets_the_repair_that_its_fault_needs
    backed_by: a node that Slurm hears from is not called dead
  - file: gpu_runbooks/model/approval.py
    function: is_valid_at
    cut: ' and self.expires_at > now'
    becomes: ''
    test: tests/unit/test_approvals.py::test_an_approval_expires_during_a_long_drain
    needs: a wait that outlasts an approval
  - file: gpu_runbooks/engine/correlation.py
    function: _attach
    cut: tx.incidents.accepting_signals(node)
    becomes: None
    test: tests/unit/test_correlation.py::test_alerts_that_our_own_act_causes_join_the_incident_and_repair_nothing
    backed_by: the database refuses a second open incident
  - file: gpu_runbooks/engine/reconciler.py
    function: next_step
    cut: incident.has_uninspected_signals
    becomes: 'False'
    test: tests/unit/test_correlation.py::test_an_alert_that_may_be_about_a_new_fault_gets_an_inspection
    needs: a second fault during a repair
  - file: gpu_runbooks/engine/reconciler.py
    function: _next_rung
    cut: status.climbs or repair.reason is Reason.OTHER_FAULT
    becomes: 'True'
    test: tests/unit/test_incidents.py::test_endings
    simulation: --faults admin_drain --disturbances pause --incidents 1
  - file: roles/runbook/tasks/approval.yml
    cut: '- runbook_run.acts'
    becomes: '- false'
    test: tests/runner/test_commands.py::test_approval_history_and_text_that_stays_text
    simulation: --seed 1
  - file: gpu_runbooks/engine/admission.py
    function: admit_repair
    cut: is_new and not load.is_tripped
    becomes: 'False'
    test: tests/unit/test_spread.py::test_the_runner_and_the_replay_stop_a_sweep_at_the_same_node
    needs: the breaker
  - file: gpu_runbooks/engine/control.py
    function: answer
    cut: ' or follows_unanswered'
    becomes: ''
    test: tests/unit/test_stale_answers.py::test_a_plain_answer_is_none_to_a_request_that_replaced_an_unanswered_one
    needs: an answer without the request's number
  - file: gpu_runbooks/engine/control.py
    function: resume
    cut: if pause_id is None
    becomes: if True
    test: tests/unit/test_stale_answers.py::test_a_resume_of_an_earlier_pause_leaves_the_newer_one
    needs: two people's pauses
  - file: gpu_runbooks/engine/control.py
    function: reset_breakers
    cut: not trips or it.trip in trips
    becomes: 'True'
    test: tests/unit/test_stale_answers.py::test_a_reset_of_what_was_seen_leaves_a_rack_that_has_tripped_since
    needs: the breaker
  - file: gpu_runbooks/store/database.py
    function: _upgrade
    cut: has_existed and not revision
    becomes: 'False'
    test: tests/unit/test_state.py::test_the_releases_database_is_not_new_once_emptied
    needs: a lost database
Jobs:
  - file: plugins/module_utils/jobs/gather.py
    function: _opened
    cut: ' and status.st_uid == job.uid'
    becomes: ''
    test: tests/integration/test_jobs.py::test_only_the_owners_own_plain_files_are_read
    needs: files of other users
  - file: plugins/module_utils/jobs/gather.py
    function: _become
    cut: if uid != os.geteuid()
    test: tests/integration/test_jobs.py::test_only_the_owners_own_plain_files_are_read
    needs: files of other users
  - file: plugins/module_utils/model/job_report.py
    function: calls_for_requeue
    cut: ' and bool(self.confirmed)'
    becomes: ''
    test: tests/unit/test_job_culprit.py::test_only_a_nodes_own_evidence_confirms_it
    backed_by: a requeue waits for the fence of a confirmed node
  - file: plugins/module_utils/model/job_report.py
    function: calls_for_requeue
    cut: 'is_stopped and '
    becomes: ''
    test: tests/unit/test_job_culprit.py::test_only_a_nodes_own_evidence_confirms_it
    backed_by: a job with a slow part is never requeued
  - file: gpu_runbooks/engine/jobs/steps.py
    function: next_requeue
    cut: count >= self.settings.jobs.restarts_per_day
    becomes: 'False'
    test: tests/unit/test_job_investigations.py::test_a_restart_loop_stops_itself
    needs: a job that fails again and again
  - file: gpu_runbooks/engine/jobs/steps.py
    function: _is_allowed
    cut: ' and runbook not in self.settings.needs_approval'
    becomes: ''
    test: tests/unit/test_job_investigations.py::test_by_default_a_requeue_needs_approval
    simulation: --seed 1
  - file: gpu_runbooks/engine/jobs/steps.py
    function: _fenced
    cut: incident.has_fenced or incident.was_seen_out_of_service
    becomes: 'True'
    test: tests/unit/test_job_investigations.py::test_the_job_is_requeued_once_its_node_is_fenced_and_does_not_wait_for_the_repair
    backed_by: the job module refuses while the node is in service
  - file: gpu_runbooks/engine/jobs/planning.py
    function: batch
    cut: ' and all(room[it] > 0 for it in scopes)'
    becomes: ''
    test: tests/unit/test_job_investigations.py::test_tests_stay_within_the_out_of_service_budget
    needs: a judge that counts tests against the budget
