CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.approvals (
    id integer NOT NULL,
    incident_id integer NOT NULL,
    plan json NOT NULL,
    evidence json NOT NULL,
    requested_at timestamp without time zone NOT NULL,
    expires_at timestamp without time zone NOT NULL,
    status character varying NOT NULL,
    answered_at timestamp without time zone,
    approver text,
    comment text NOT NULL,
    signals_seen integer NOT NULL
);
CREATE SEQUENCE public.approvals_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.approvals_id_seq OWNED BY public.approvals.id;
CREATE TABLE public.attempts (
    id integer NOT NULL,
    incident_id integer NOT NULL,
    runbook character varying NOT NULL,
    owner json NOT NULL,
    signals_seen integer NOT NULL,
    started_at timestamp without time zone NOT NULL,
    ended_at timestamp without time zone,
    reason character varying,
    message text NOT NULL,
    run json NOT NULL,
    phases json NOT NULL,
    snapshot json,
    output text,
    "grant" json,
    history json,
    snapshot_after json
);
CREATE SEQUENCE public.attempts_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.attempts_id_seq OWNED BY public.attempts.id;
CREATE TABLE public.audit (
    id integer NOT NULL,
    at timestamp without time zone NOT NULL,
    actor text NOT NULL,
    action character varying NOT NULL,
    detail text NOT NULL,
    incident integer,
    node text
);
CREATE SEQUENCE public.audit_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.audit_id_seq OWNED BY public.audit.id;
CREATE TABLE public.breakers (
    scope text NOT NULL,
    opened_at timestamp without time zone,
    reset_at timestamp without time zone,
    nodes json NOT NULL
);
CREATE TABLE public.imported (
    id integer NOT NULL,
    node text NOT NULL,
    started_at timestamp without time zone NOT NULL,
    resolved_at timestamp without time zone,
    fault text,
    rack text
);
CREATE SEQUENCE public.imported_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.imported_id_seq OWNED BY public.imported.id;
CREATE TABLE public.incidents (
    id integer NOT NULL,
    node character varying NOT NULL,
    listens_to character varying,
    state character varying NOT NULL,
    version integer NOT NULL,
    reason character varying NOT NULL,
    message text NOT NULL,
    opened_at timestamp without time zone NOT NULL,
    wake_at timestamp without time zone,
    ended_at timestamp without time zone,
    examined_at timestamp without time zone,
    confirmed_at timestamp without time zone,
    reviewed_at timestamp without time zone,
    returned_at timestamp without time zone,
    claimed_until timestamp without time zone,
    is_out boolean DEFAULT false NOT NULL,
    activity character varying,
    cancelled_by text,
    claim character varying,
    claimant json
);
CREATE SEQUENCE public.incidents_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.incidents_id_seq OWNED BY public.incidents.id;
CREATE TABLE public.notices (
    id integer NOT NULL,
    key text NOT NULL,
    tier character varying NOT NULL,
    title text NOT NULL,
    body text NOT NULL,
    delivered json NOT NULL,
    created_at timestamp without time zone NOT NULL,
    send_at timestamp without time zone
);
CREATE SEQUENCE public.notices_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.notices_id_seq OWNED BY public.notices.id;
CREATE TABLE public.pauses (
    scope text NOT NULL,
    actor text NOT NULL,
    since timestamp without time zone NOT NULL,
    until timestamp without time zone,
    comment text NOT NULL
);
CREATE TABLE public.peers (
    node character varying NOT NULL,
    incident_id integer NOT NULL
);
CREATE TABLE public.repairs (
    id integer NOT NULL,
    board character varying NOT NULL,
    runbook character varying NOT NULL,
    at timestamp without time zone NOT NULL
);
CREATE SEQUENCE public.repairs_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.repairs_id_seq OWNED BY public.repairs.id;
CREATE TABLE public.sign_ins (
    proof character varying NOT NULL,
    expires_at timestamp without time zone NOT NULL
);
CREATE TABLE public.signals (
    id integer NOT NULL,
    incident_id integer NOT NULL,
    received_at timestamp without time zone NOT NULL,
    body json NOT NULL,
    key character varying,
    is_related boolean DEFAULT false NOT NULL
);
CREATE SEQUENCE public.signals_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.signals_id_seq OWNED BY public.signals.id;
CREATE TABLE public.suspects (
    board text NOT NULL,
    attempt_id integer NOT NULL
);
ALTER TABLE ONLY public.approvals ALTER COLUMN id SET DEFAULT nextval('public.approvals_id_seq'::regclass);
ALTER TABLE ONLY public.attempts ALTER COLUMN id SET DEFAULT nextval('public.attempts_id_seq'::regclass);
ALTER TABLE ONLY public.audit ALTER COLUMN id SET DEFAULT nextval('public.audit_id_seq'::regclass);
ALTER TABLE ONLY public.imported ALTER COLUMN id SET DEFAULT nextval('public.imported_id_seq'::regclass);
ALTER TABLE ONLY public.incidents ALTER COLUMN id SET DEFAULT nextval('public.incidents_id_seq'::regclass);
ALTER TABLE ONLY public.notices ALTER COLUMN id SET DEFAULT nextval('public.notices_id_seq'::regclass);
ALTER TABLE ONLY public.repairs ALTER COLUMN id SET DEFAULT nextval('public.repairs_id_seq'::regclass);
ALTER TABLE ONLY public.signals ALTER COLUMN id SET DEFAULT nextval('public.signals_id_seq'::regclass);
INSERT INTO public.alembic_version VALUES ('5');
INSERT INTO public.approvals VALUES (1, 2, '["drain_and_reboot", "power_cycle"]', '["trouble on n4"]', '2027-01-04 08:01:10', '2027-01-04 08:02:43', 'granted', '2027-01-04 08:02:10', 'oncall', 'the node is idle', 1);
INSERT INTO public.approvals VALUES (2, 3, '["drain_and_reboot", "power_cycle"]', '["trouble on n5"]', '2027-01-04 08:03:53', '2027-01-05 08:03:53', 'rejected', '2027-01-04 08:04:53', 'oncall', 'a technician is on it', 1);
INSERT INTO public.approvals VALUES (3, 5, '["drain_and_reboot", "power_cycle"]', '["trouble on n6"]', '2027-01-04 08:11:03', '2027-01-05 08:11:03', 'pending', NULL, NULL, '', 0);
INSERT INTO public.approvals VALUES (5, 7, '["drain_and_reboot", "power_cycle"]', '["trouble on n1"]', '2027-01-04 08:15:23', '2027-01-05 08:15:23', 'withdrawn', '2027-01-04 08:16:23', NULL, '', 0);
INSERT INTO public.approvals VALUES (4, 6, '["drain_and_reboot", "power_cycle"]', '["trouble on n7"]', '2027-01-04 08:13:13', '2027-01-05 08:37:13', 'granted', '2027-01-04 08:37:13', 'oncall', 'go ahead', 1);
INSERT INTO public.attempts VALUES (1, 1, 'investigate', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2026-12-29 18:46:01.521664', '2026-12-29 18:46:05.457604', 'diagnosed', 'The verdict is faulty: Xid 119 on GPU 1 (0000:2a:00): the GSP firmware stopped answering (and 1 more). Run gpu_reset.', '{"runbook": "investigate", "id": "", "incident": "", "force": false, "change": "", "hostname": "gpu01", "boot_id": "9964def9-d580-413a-b7fa-cb4ed6bc3748", "uptime": 259200.07, "gpu_count": 2, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "gpu_reset", "findings": [{"check": "xid", "verdict": "faulty", "message": "Xid 119 on GPU 1 (0000:2a:00): the GSP firmware stopped answering", "gpu": "0000:2a:00", "runbook": "gpu_reset", "code": 119, "logged_at": 259200053268, "retirable": false, "rule": "xid_119", "confidence": "high", "evidence": ["NVRM: Xid (PCI:0000:2a:00): 119, pid=4242, name=python, Timeout after 6s of waiting for RPC response from GPU GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a02 0x8)."], "advice": "", "needs_deep_proof": false, "logged_since": 259200053268}, {"check": "recovery_action", "verdict": "faulty", "message": "GPU 1 (0000:2a:00): the driver asks for a reset", "gpu": "0000:2a:00", "runbook": "gpu_reset", "code": null, "logged_at": null, "retirable": false, "rule": "recovery_action", "confidence": "high", "evidence": ["recovery_action is 1"], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [{"pci": "0000:2a:00", "uuid": "GPU-32ac1f4d-78c2-512a-81e7-41b000ba60ab", "serial": "1000000000011", "nvlinks": 18, "link_width": null, "name": "NVIDIA H100 80GB HBM3", "part_number": "692-00000-0000-000", "vbios": "96.00.00.00.01", "persistence": true, "lowered_power_mw": null, "mig": {"enabled": false, "enabled_after_reset": false, "instances": [], "device_uuids": []}}], "probation_since": 1798483564.511131, "failed": [], "on_probation": [], "next_runbook": "gpu_reset", "unfinished": null, "tested_at": null, "hindrance": "it is not known to be healthy", "arrival": {"boards": ["GPU-00cd6396-62fa-529a-9e7b-bec1b5edd991", "GPU-32ac1f4d-78c2-512a-81e7-41b000ba60ab"], "first_seen_at": 1798569964.511131, "burn_ins": 0, "accepted_at": null}, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": true, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": false, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": [{"phase": "investigate", "summary": "read 2 GPUs (NVIDIA H100 80GB HBM3), driver 580.105.08"}, {"phase": "scheduler", "summary": "IDLE, with no work"}]}', '{"investigate": 3.5, "scheduler": 0.16}', '{"boot_id": "9964def9-d580-413a-b7fa-cb4ed6bc3748", "hostname": "gpu01", "system_uuid": "4c4c4544-0000-4000-8000-000000000001", "system_serial": null, "is_saved": false, "taken_at": 1798569964.511131, "uptime": 259200.07, "gpus": [{"pci": "0000:18:00", "uuid": "GPU-00cd6396-62fa-529a-9e7b-bec1b5edd991", "index": 0, "minor": 2, "name": "NVIDIA H100 80GB HBM3", "serial": "1000000000010", "part_number": "692-00000-0000-000", "vbios": "96.00.00.00.01", "architecture": 9, "vgpu_guest": false, "persistence": true, "mig": {"enabled": false, "enabled_after_reset": false, "instances": [], "device_uuids": []}, "recovery_action": 0, "ecc_volatile": {"dram_corrected": 0, "dram_uncorrected": 0, "sram_corrected": 0, "sram_uncorrected": 0}, "ecc_aggregate": {"dram_corrected": 0, "dram_uncorrected": 0, "sram_corrected": 0, "sram_uncorrected": 0}, "sram_threshold_exceeded": null, "rows_remapped": 0, "banks_without_spares": null, "remap_pending": false, "remap_failed": false, "pages_retired": null, "retirement_pending": null, "repair_pending": null, "memory_unrepairable": false, "temperature": 38, "memory_temperature": 41, "thermal_margin": 49, "fan": 48, "utilisation": 0, "memory_in_use": 0, "power_mw": 70000, "power_limit_mw": 700000, "default_power_limit_mw": 700000, "min_power_limit_mw": 200000, "sm_clock": 1980, "clock_events": ["gpu_idle"], "pcie_generation": 5, "pcie_width": 16, "pcie_replays": 0, "nvlinks": ["switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch"], "nvlink_errors": 0, "fabric_state": 3, "fabric_status": 0, "fabric_unhealthy": null, "fabric_degraded": null, "lost": false, "needs_reset": false, "unread": {}}, {"pci": "0000:2a:00", "uuid": "GPU-32ac1f4d-78c2-512a-81e7-41b000ba60ab", "index": 1, "minor": 3, "name": "NVIDIA H100 80GB HBM3", "serial": "1000000000011", "part_number": "692-00000-0000-000", "vbios": "96.00.00.00.01", "architecture": 9, "vgpu_guest": false, "persistence": true, "mig": {"enabled": false, "enabled_after_reset": false, "instances": [], "device_uuids": []}, "recovery_action": 1, "ecc_volatile": {"dram_corrected": 0, "dram_uncorrected": 0, "sram_corrected": 0, "sram_uncorrected": 0}, "ecc_aggregate": {"dram_corrected": 0, "dram_uncorrected": 0, "sram_corrected": 0, "sram_uncorrected": 0}, "sram_threshold_exceeded": null, "rows_remapped": 0, "banks_without_spares": null, "remap_pending": false, "remap_failed": false, "pages_retired": null, "retirement_pending": null, "repair_pending": null, "memory_unrepairable": false, "temperature": 38, "memory_temperature": 41, "thermal_margin": 49, "fan": 48, "utilisation": 0, "memory_in_use": 0, "power_mw": 70000, "power_limit_mw": 700000, "default_power_limit_mw": 700000, "min_power_limit_mw": 200000, "sm_clock": 1980, "clock_events": ["gpu_idle"], "pcie_generation": 5, "pcie_width": 16, "pcie_replays": 0, "nvlinks": ["switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch"], "nvlink_errors": 0, "fabric_state": 3, "fabric_status": 0, "fabric_unhealthy": null, "fabric_degraded": null, "lost": false, "needs_reset": false, "unread": {}}], "unnamed_gpus": 0, "bus": [{"pci": "0000:18:00", "is_switch": false, "driver": "nvidia", "link_width": 16, "is_unbound": false}, {"pci": "0000:2a:00", "is_switch": false, "driver": "nvidia", "link_width": 16, "is_unbound": false}, {"pci": "0000:83:00", "is_switch": true, "driver": "nvidia-nvswitch", "link_width": 2, "is_unbound": false}, {"pci": "0000:84:00", "is_switch": true, "driver": "nvidia-nvswitch", "link_width": 2, "is_unbound": false}, {"pci": "0000:85:00", "is_switch": true, "driver": "nvidia-nvswitch", "link_width": 2, "is_unbound": false}, {"pci": "0000:86:00", "is_switch": true, "driver": "nvidia-nvswitch", "link_width": 2, "is_unbound": false}], "driver": {"loaded": "580.105.08", "on_disk": "580.105.08", "library": null, "modules": ["nvidia", "nvidia_drm", "nvidia_modeset", "nvidia_uvm"], "drm_options": ["modeset=1"], "in_container": false, "mismatch": false, "hung": false}, "log": {"position": 259200053268, "events": [{"kind": "xid", "code": 119, "pci": "0000:2a:00", "qualifier": "", "text": "NVRM: Xid (PCI:0000:2a:00): 119, pid=4242, name=python, Timeout after 6s of waiting for RPC response from GPU GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a02 0x8).", "first": 259200053268, "last": 259200053268, "count": 1, "registers": [], "stamp": ""}], "gaps": []}, "holders": [{"pid": 803, "name": "nv-hostengine", "uid": 0, "unit": "nvidia-dcgm", "minors": [2, 3], "job": null}, {"pid": 801, "name": "nvidia-persiste", "uid": 0, "unit": "nvidia-persistenced", "minors": [2, 3], "job": null}, {"pid": 802, "name": "nv-fabricmanage", "uid": 0, "unit": "nvidia-fabricmanager", "minors": [2, 3], "job": null}], "services": {"dcgm-exporter": "active", "nvidia-dcgm": "active", "nvidia-fabricmanager": "active", "nvidia-persistenced": "active"}, "infiniband": [{"name": "mlx5_0/1", "state": "ACTIVE", "rate": null, "times_down": null}, {"name": "mlx5_1/1", "state": "ACTIVE", "rate": null, "times_down": null}], "dcgm_health": [{"test": "health", "status": "pass", "gpu": null, "code": null, "message": "", "part": ""}], "dcgm_diagnostic": null, "stuck_probes": [], "unread": {}, "gaps": {}}', '
PLAY [Investigate GPU nodes] ***************************************************

TASK [gpu.runbooks.runbook : Validating arguments against arg spec ''investigate'' - Diagnose a node and ask the scheduler about it] ***
ok: [gpu01]

TASK [gpu.runbooks.runbook : Read and diagnose the node] ***********************
ok: [gpu01]

TASK [gpu.runbooks.runbook : Scheduler: query] *********************************
ok: [gpu01 -> localhost]

TASK [gpu.runbooks.runbook : Record the outcome] *******************************
ok: [gpu01]

TASK [gpu.runbooks.runbook : Publish the outcome] ******************************
ok: [gpu01]

TASK [gpu.runbooks.runbook : Give the account] *********************************
ok: [gpu01] => {
    "msg": [
        "found: Xid 119 on GPU 1 (0000:2a:00): the GSP firmware stopped answering",
        "found: GPU 1 (0000:2a:00): the driver asks for a reset",
        "investigate: read 2 GPUs (NVIDIA H100 80GB HBM3), driver 580.105.08",
        "scheduler: IDLE, with no work",
        "diagnosed (diagnosed): The verdict is faulty: Xid 119 on GPU 1 (0000:2a:00): the GSP firmware stopped answering (and 1 more). Run gpu_reset."
    ]
}

PLAY RECAP *********************************************************************
gpu01                      : ok=6    changed=0    unreachable=0    failed=0    skipped=0    rescued=0    ignored=0   
', '{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (2, 1, 'gpu_reset', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2026-12-29 18:46:05.478661', '2026-12-29 18:46:18.683516', 'repaired', 'Repaired, validated and back in service.', '{"runbook": "gpu_reset", "id": "4e71ea28", "incident": "1-a2cf", "force": false, "change": "", "hostname": "gpu01", "boot_id": "9964def9-d580-413a-b7fa-cb4ed6bc3748", "uptime": 259200.07, "gpu_count": 2, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "gpu_reset", "findings": [{"check": "xid", "verdict": "faulty", "message": "Xid 119 on GPU 1 (0000:2a:00): the GSP firmware stopped answering", "gpu": "0000:2a:00", "runbook": "gpu_reset", "code": 119, "logged_at": 259200053268, "retirable": false, "rule": "xid_119", "confidence": "high", "evidence": ["NVRM: Xid (PCI:0000:2a:00): 119, pid=4242, name=python, Timeout after 6s of waiting for RPC response from GPU GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a02 0x8)."], "advice": "", "needs_deep_proof": false, "logged_since": 259200053268}, {"check": "recovery_action", "verdict": "faulty", "message": "GPU 1 (0000:2a:00): the driver asks for a reset", "gpu": "0000:2a:00", "runbook": "gpu_reset", "code": null, "logged_at": null, "retirable": false, "rule": "recovery_action", "confidence": "high", "evidence": ["recovery_action is 1"], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": {"verdict": "healthy", "runbook": null, "findings": [], "confidence": "high"}, "suspects": [{"pci": "0000:2a:00", "uuid": "GPU-32ac1f4d-78c2-512a-81e7-41b000ba60ab", "serial": "1000000000011", "nvlinks": 18, "link_width": null, "name": "NVIDIA H100 80GB HBM3", "part_number": "692-00000-0000-000", "vbios": "96.00.00.00.01", "persistence": true, "lowered_power_mw": null, "mig": {"enabled": false, "enabled_after_reset": false, "instances": [], "device_uuids": []}}], "probation_since": 1798483566.635741, "failed": [], "on_probation": [], "next_runbook": "gpu_reset", "unfinished": null, "tested_at": null, "hindrance": "it is not known to be healthy", "arrival": {"boards": ["GPU-00cd6396-62fa-529a-9e7b-bec1b5edd991", "GPU-32ac1f4d-78c2-512a-81e7-41b000ba60ab"], "first_seen_at": 1798569964.511131, "burn_ins": 0, "accepted_at": null}, "soak": null, "level": null, "lockstep": 0.0, "epoch": 1, "expires_at": 1798570096.0558844, "acts": true, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": false, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": false, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": true, "validated": true, "steps": [{"phase": "precheck", "summary": "the fault is confirmed on the node"}, {"phase": "fence", "summary": "drained in Slurm"}, {"phase": "drain", "summary": "no work was running"}, {"phase": "act", "summary": "reset GPU 1 (0000:2a:00); restored module nvidia_drm, persistence mode of GPU-32ac1f4d, service nvidia-dcgm, service dcgm-exporter"}, {"phase": "validate", "summary": "2 GPUs answer, 2 passed the quick load test (99% of memory at 2800 GB/s), DCGM level 1 passed software, no new Xid, no pending repair, no new ECC error, 36 NVLinks up, fabric joined, Fabric Manager running"}, {"phase": "release", "summary": "the scheduler reads it back as IDLE"}]}', '{"precheck": 1.54, "fence": 0.83, "drain": 0.5, "act": 5.49, "validate": 2.29, "release": 0.92}', '{"boot_id": "9964def9-d580-413a-b7fa-cb4ed6bc3748", "hostname": "gpu01", "system_uuid": "4c4c4544-0000-4000-8000-000000000001", "system_serial": null, "is_saved": false, "taken_at": 1798569966.635741, "uptime": 259200.07, "gpus": [{"pci": "0000:18:00", "uuid": "GPU-00cd6396-62fa-529a-9e7b-bec1b5edd991", "index": 0, "minor": 2, "name": "NVIDIA H100 80GB HBM3", "serial": "1000000000010", "part_number": "692-00000-0000-000", "vbios": "96.00.00.00.01", "architecture": 9, "vgpu_guest": false, "persistence": true, "mig": {"enabled": false, "enabled_after_reset": false, "instances": [], "device_uuids": []}, "recovery_action": 0, "ecc_volatile": {"dram_corrected": 0, "dram_uncorrected": 0, "sram_corrected": 0, "sram_uncorrected": 0}, "ecc_aggregate": {"dram_corrected": 0, "dram_uncorrected": 0, "sram_corrected": 0, "sram_uncorrected": 0}, "sram_threshold_exceeded": null, "rows_remapped": 0, "banks_without_spares": null, "remap_pending": false, "remap_failed": false, "pages_retired": null, "retirement_pending": null, "repair_pending": null, "memory_unrepairable": false, "temperature": 38, "memory_temperature": 41, "thermal_margin": 49, "fan": 48, "utilisation": 0, "memory_in_use": 0, "power_mw": 70000, "power_limit_mw": 700000, "default_power_limit_mw": 700000, "min_power_limit_mw": 200000, "sm_clock": 1980, "clock_events": ["gpu_idle"], "pcie_generation": 5, "pcie_width": 16, "pcie_replays": 0, "nvlinks": ["switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch"], "nvlink_errors": 0, "fabric_state": 3, "fabric_status": 0, "fabric_unhealthy": null, "fabric_degraded": null, "lost": false, "needs_reset": false, "unread": {}}, {"pci": "0000:2a:00", "uuid": "GPU-32ac1f4d-78c2-512a-81e7-41b000ba60ab", "index": 1, "minor": 3, "name": "NVIDIA H100 80GB HBM3", "serial": "1000000000011", "part_number": "692-00000-0000-000", "vbios": "96.00.00.00.01", "architecture": 9, "vgpu_guest": false, "persistence": true, "mig": {"enabled": false, "enabled_after_reset": false, "instances": [], "device_uuids": []}, "recovery_action": 1, "ecc_volatile": {"dram_corrected": 0, "dram_uncorrected": 0, "sram_corrected": 0, "sram_uncorrected": 0}, "ecc_aggregate": {"dram_corrected": 0, "dram_uncorrected": 0, "sram_corrected": 0, "sram_uncorrected": 0}, "sram_threshold_exceeded": null, "rows_remapped": 0, "banks_without_spares": null, "remap_pending": false, "remap_failed": false, "pages_retired": null, "retirement_pending": null, "repair_pending": null, "memory_unrepairable": false, "temperature": 38, "memory_temperature": 41, "thermal_margin": 49, "fan": 48, "utilisation": 0, "memory_in_use": 0, "power_mw": 70000, "power_limit_mw": 700000, "default_power_limit_mw": 700000, "min_power_limit_mw": 200000, "sm_clock": 1980, "clock_events": ["gpu_idle"], "pcie_generation": 5, "pcie_width": 16, "pcie_replays": 0, "nvlinks": ["switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch"], "nvlink_errors": 0, "fabric_state": 3, "fabric_status": 0, "fabric_unhealthy": null, "fabric_degraded": null, "lost": false, "needs_reset": false, "unread": {}}], "unnamed_gpus": 0, "bus": [{"pci": "0000:18:00", "is_switch": false, "driver": "nvidia", "link_width": 16, "is_unbound": false}, {"pci": "0000:2a:00", "is_switch": false, "driver": "nvidia", "link_width": 16, "is_unbound": false}, {"pci": "0000:83:00", "is_switch": true, "driver": "nvidia-nvswitch", "link_width": 2, "is_unbound": false}, {"pci": "0000:84:00", "is_switch": true, "driver": "nvidia-nvswitch", "link_width": 2, "is_unbound": false}, {"pci": "0000:85:00", "is_switch": true, "driver": "nvidia-nvswitch", "link_width": 2, "is_unbound": false}, {"pci": "0000:86:00", "is_switch": true, "driver": "nvidia-nvswitch", "link_width": 2, "is_unbound": false}], "driver": {"loaded": "580.105.08", "on_disk": "580.105.08", "library": null, "modules": ["nvidia", "nvidia_drm", "nvidia_modeset", "nvidia_uvm"], "drm_options": ["modeset=1"], "in_container": false, "mismatch": false, "hung": false}, "log": {"position": 259200053268, "events": [{"kind": "xid", "code": 119, "pci": "0000:2a:00", "qualifier": "", "text": "NVRM: Xid (PCI:0000:2a:00): 119, pid=4242, name=python, Timeout after 6s of waiting for RPC response from GPU GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a02 0x8).", "first": 259200053268, "last": 259200053268, "count": 1, "registers": [], "stamp": ""}], "gaps": []}, "holders": [{"pid": 803, "name": "nv-hostengine", "uid": 0, "unit": "nvidia-dcgm", "minors": [2, 3], "job": null}, {"pid": 801, "name": "nvidia-persiste", "uid": 0, "unit": "nvidia-persistenced", "minors": [2, 3], "job": null}, {"pid": 802, "name": "nv-fabricmanage", "uid": 0, "unit": "nvidia-fabricmanager", "minors": [2, 3], "job": null}], "services": {"dcgm-exporter": "active", "nvidia-dcgm": "active", "nvidia-fabricmanager": "active", "nvidia-persistenced": "active"}, "infiniband": [{"name": "mlx5_0/1", "state": "ACTIVE", "rate": null, "times_down": null}, {"name": "mlx5_1/1", "state": "ACTIVE", "rate": null, "times_down": null}], "dcgm_health": null, "dcgm_diagnostic": null, "stuck_probes": [], "unread": {}, "gaps": {}}', '
PLAY [Reset faulty GPUs] *******************************************************

TASK [gpu.runbooks.gpu_reset : Validating arguments against arg spec ''main'' - Reset faulty GPUs] ***
ok: [gpu01]

TASK [gpu.runbooks.runbook : Validating arguments against arg spec ''main'' - The life cycle of every repair] ***
ok: [gpu01]

TASK [gpu.runbooks.runbook : Start the run] ************************************
ok: [gpu01]

TASK [gpu.runbooks.runbook : Refuse to guess the scheduler] ********************
skipping: [gpu01]

TASK [gpu.runbooks.runbook : Take the node and confirm the fault] **************
ok: [gpu01]

TASK [gpu.runbooks.runbook : Refuse what this runbook cannot cure] *************
skipping: [gpu01]

TASK [Run the runbook''s own pre-check] *****************************************
skipping: [gpu01]

TASK [gpu.runbooks.runbook : Scheduler: fenced] ********************************
changed: [gpu01 -> localhost]

TASK [gpu.runbooks.runbook : Wait for approval] ********************************
skipping: [gpu01]

TASK [gpu.runbooks.runbook : Run the site''s tasks before the drain] ************
skipping: [gpu01]

TASK [gpu.runbooks.runbook : Scheduler: drained] *******************************
ok: [gpu01 -> localhost]

TASK [gpu.runbooks.runbook : Prepare the act] **********************************
skipping: [gpu01]

TASK [Run the runbook''s act] ***************************************************
included: gpu.runbooks.gpu_reset for gpu01

TASK [gpu.runbooks.gpu_reset : Free the GPUs] **********************************
changed: [gpu01]

TASK [gpu.runbooks.runbook : Scheduler: reserved] ******************************
changed: [gpu01 -> localhost]

TASK [gpu.runbooks.gpu_reset : Reset the GPUs and restore the node] ************
changed: [gpu01]

TASK [gpu.runbooks.runbook : Wait until the node is back] **********************
skipping: [gpu01]

TASK [gpu.runbooks.runbook : Run the site''s tasks after the act] ***************
skipping: [gpu01]

TASK [gpu.runbooks.runbook : Run the checks of the runbook and the site] *******
skipping: [gpu01]

TASK [gpu.runbooks.runbook : Prove health] *************************************
ok: [gpu01]

TASK [gpu.runbooks.runbook : Scheduler: operands_resumed] **********************
skipping: [gpu01]

TASK [gpu.runbooks.runbook : Scheduler: released] ******************************
changed: [gpu01 -> localhost]

TASK [Run the runbook''s own last step] *****************************************
skipping: [gpu01]

TASK [gpu.runbooks.runbook : Record the outcome] *******************************
ok: [gpu01]

TASK [gpu.runbooks.runbook : Give the lease back] ******************************
ok: [gpu01]

TASK [gpu.runbooks.runbook : See to what the outcome leaves behind] ************
skipping: [gpu01]

TASK [gpu.runbooks.runbook : Publish the outcome] ******************************
ok: [gpu01]

TASK [gpu.runbooks.runbook : Give the account] *********************************
ok: [gpu01] => {
    "msg": [
        "found: Xid 119 on GPU 1 (0000:2a:00): the GSP firmware stopped answering",
        "found: GPU 1 (0000:2a:00): the driver asks for a reset",
        "precheck: the fault is confirmed on the node",
        "fence: drained in Slurm",
        "drain: no work was running",
        "act: reset GPU 1 (0000:2a:00); restored module nvidia_drm, persistence mode of GPU-32ac1f4d, service nvidia-dcgm, service dcgm-exporter",
        "validate: 2 GPUs answer, 2 passed the quick load test (99% of memory at 2800 GB/s), DCGM level 1 passed software, no new Xid, no pending repair, no new ECC error, 36 NVLinks up, fabric joined, Fabric Manager running",
        "release: the scheduler reads it back as IDLE",
        "recovered (repaired): Repaired, validated and back in service."
    ]
}

PLAY RECAP *********************************************************************
gpu01                      : ok=16   changed=5    unreachable=0    failed=0    skipped=12   rescued=0    ignored=0   
', '{"acts": true, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, '{"boot_id": "9964def9-d580-413a-b7fa-cb4ed6bc3748", "hostname": "gpu01", "system_uuid": "4c4c4544-0000-4000-8000-000000000001", "system_serial": null, "is_saved": false, "taken_at": 1798569975.6560302, "uptime": 259213.95, "gpus": [{"pci": "0000:18:00", "uuid": "GPU-00cd6396-62fa-529a-9e7b-bec1b5edd991", "index": 0, "minor": 2, "name": "NVIDIA H100 80GB HBM3", "serial": "1000000000010", "part_number": "692-00000-0000-000", "vbios": "96.00.00.00.01", "architecture": 9, "vgpu_guest": false, "persistence": true, "mig": {"enabled": false, "enabled_after_reset": false, "instances": [], "device_uuids": []}, "recovery_action": 0, "ecc_volatile": {"dram_corrected": 0, "dram_uncorrected": 0, "sram_corrected": 0, "sram_uncorrected": 0}, "ecc_aggregate": {"dram_corrected": 0, "dram_uncorrected": 0, "sram_corrected": 0, "sram_uncorrected": 0}, "sram_threshold_exceeded": null, "rows_remapped": 0, "banks_without_spares": null, "remap_pending": false, "remap_failed": false, "pages_retired": null, "retirement_pending": null, "repair_pending": null, "memory_unrepairable": false, "temperature": 38, "memory_temperature": 41, "thermal_margin": 49, "fan": 48, "utilisation": 0, "memory_in_use": 0, "power_mw": 70000, "power_limit_mw": 700000, "default_power_limit_mw": 700000, "min_power_limit_mw": 200000, "sm_clock": 1980, "clock_events": ["gpu_idle"], "pcie_generation": 5, "pcie_width": 16, "pcie_replays": 0, "nvlinks": ["switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch"], "nvlink_errors": 0, "fabric_state": 3, "fabric_status": 0, "fabric_unhealthy": null, "fabric_degraded": null, "lost": false, "needs_reset": false, "unread": {}}, {"pci": "0000:2a:00", "uuid": "GPU-32ac1f4d-78c2-512a-81e7-41b000ba60ab", "index": 1, "minor": 3, "name": "NVIDIA H100 80GB HBM3", "serial": "1000000000011", "part_number": "692-00000-0000-000", "vbios": "96.00.00.00.01", "architecture": 9, "vgpu_guest": false, "persistence": true, "mig": {"enabled": false, "enabled_after_reset": false, "instances": [], "device_uuids": []}, "recovery_action": 0, "ecc_volatile": {"dram_corrected": 0, "dram_uncorrected": 0, "sram_corrected": 0, "sram_uncorrected": 0}, "ecc_aggregate": {"dram_corrected": 0, "dram_uncorrected": 0, "sram_corrected": 0, "sram_uncorrected": 0}, "sram_threshold_exceeded": null, "rows_remapped": 0, "banks_without_spares": null, "remap_pending": false, "remap_failed": false, "pages_retired": null, "retirement_pending": null, "repair_pending": null, "memory_unrepairable": false, "temperature": 38, "memory_temperature": 41, "thermal_margin": 49, "fan": 48, "utilisation": 0, "memory_in_use": 0, "power_mw": 70000, "power_limit_mw": 700000, "default_power_limit_mw": 700000, "min_power_limit_mw": 200000, "sm_clock": 1980, "clock_events": ["gpu_idle"], "pcie_generation": 5, "pcie_width": 16, "pcie_replays": 0, "nvlinks": ["switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch", "switch"], "nvlink_errors": 0, "fabric_state": 3, "fabric_status": 0, "fabric_unhealthy": null, "fabric_degraded": null, "lost": false, "needs_reset": false, "unread": {}}], "unnamed_gpus": 0, "bus": [{"pci": "0000:18:00", "is_switch": false, "driver": "nvidia", "link_width": 16, "is_unbound": false}, {"pci": "0000:2a:00", "is_switch": false, "driver": "nvidia", "link_width": 16, "is_unbound": false}, {"pci": "0000:83:00", "is_switch": true, "driver": "nvidia-nvswitch", "link_width": 2, "is_unbound": false}, {"pci": "0000:84:00", "is_switch": true, "driver": "nvidia-nvswitch", "link_width": 2, "is_unbound": false}, {"pci": "0000:85:00", "is_switch": true, "driver": "nvidia-nvswitch", "link_width": 2, "is_unbound": false}, {"pci": "0000:86:00", "is_switch": true, "driver": "nvidia-nvswitch", "link_width": 2, "is_unbound": false}], "driver": {"loaded": "580.105.08", "on_disk": "580.105.08", "library": null, "modules": ["nvidia", "nvidia_drm", "nvidia_modeset", "nvidia_uvm"], "drm_options": ["modeset=1"], "in_container": false, "mismatch": false, "hung": false}, "log": {"position": 259212928602, "events": [{"kind": "xid", "code": 119, "pci": "0000:2a:00", "qualifier": "", "text": "NVRM: Xid (PCI:0000:2a:00): 119, pid=4242, name=python, Timeout after 6s of waiting for RPC response from GPU GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a02 0x8).", "first": 259200053268, "last": 259200053268, "count": 1, "registers": [], "stamp": ""}, {"kind": "xid", "code": 45, "pci": "0000:2a:00", "qualifier": "", "text": "NVRM: Xid (PCI:0000:2a:00): 45, pid=''<unknown>'', name=<unknown>, Ch 00000000", "first": 259212928602, "last": 259212928602, "count": 1, "registers": [], "stamp": ""}], "gaps": []}, "holders": [{"pid": 803, "name": "nv-hostengine", "uid": 0, "unit": "nvidia-dcgm", "minors": [2, 3], "job": null}, {"pid": 801, "name": "nvidia-persiste", "uid": 0, "unit": "nvidia-persistenced", "minors": [2, 3], "job": null}, {"pid": 802, "name": "nv-fabricmanage", "uid": 0, "unit": "nvidia-fabricmanager", "minors": [2, 3], "job": null}], "services": {"dcgm-exporter": "active", "nvidia-dcgm": "active", "nvidia-fabricmanager": "active", "nvidia-persistenced": "active"}, "infiniband": [{"name": "mlx5_0/1", "state": "ACTIVE", "rate": null, "times_down": null}, {"name": "mlx5_1/1", "state": "ACTIVE", "rate": null, "times_down": null}], "dcgm_health": null, "dcgm_diagnostic": [{"test": "software", "status": "pass", "gpu": "0000:18:00", "code": null, "message": "", "part": ""}, {"test": "software", "status": "pass", "gpu": "0000:2a:00", "code": null, "message": "", "part": ""}], "stuck_probes": [], "unread": {}, "gaps": {}}');
INSERT INTO public.attempts VALUES (3, 2, 'investigate', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:01:03', '2027-01-04 08:01:03', 'diagnosed', 'It ended as diagnosed.', '{"runbook": "investigate", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "drain_and_reboot", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n4", "gpu": "0000:3b:00", "runbook": "drain_and_reboot", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": true, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": false, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": []}', '{}', NULL, 'PLAY RECAP', '{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (4, 2, 'drain_and_reboot', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:01:03', '2027-01-04 08:01:10', 'approval_needed', 'It ended as approval_needed.', '{"runbook": "drain_and_reboot", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "drain_and_reboot", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n4", "gpu": "0000:3b:00", "runbook": "drain_and_reboot", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": false, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": true, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": [{"phase": "fence", "summary": "fence by drain_and_reboot"}]}', '{"fence": 0.0}', NULL, 'PLAY RECAP', '{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (5, 2, 'drain_and_reboot', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:02:15', '2027-01-04 08:02:43', 'repaired', 'It ended as repaired.', '{"runbook": "drain_and_reboot", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "drain_and_reboot", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n4", "gpu": "0000:3b:00", "runbook": "drain_and_reboot", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": false, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": false, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": true, "validated": true, "steps": [{"phase": "fence", "summary": "fence by drain_and_reboot"}, {"phase": "drain", "summary": "drain by drain_and_reboot"}, {"phase": "act", "summary": "act by drain_and_reboot"}, {"phase": "release", "summary": "release by drain_and_reboot"}]}', '{"fence": 0.0, "drain": 0.02, "act": 0.01, "release": 0.01}', NULL, 'PLAY RECAP', '{"acts": true, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (6, 3, 'investigate', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:03:46', '2027-01-04 08:03:46', 'diagnosed', 'It ended as diagnosed.', '{"runbook": "investigate", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "drain_and_reboot", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n5", "gpu": "0000:3b:00", "runbook": "drain_and_reboot", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": true, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": false, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": []}', '{}', NULL, 'PLAY RECAP', '{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (7, 3, 'drain_and_reboot', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:03:46', '2027-01-04 08:03:53', 'approval_needed', 'It ended as approval_needed.', '{"runbook": "drain_and_reboot", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "drain_and_reboot", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n5", "gpu": "0000:3b:00", "runbook": "drain_and_reboot", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": false, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": true, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": [{"phase": "fence", "summary": "fence by drain_and_reboot"}]}', '{"fence": 0.0}', NULL, 'PLAY RECAP', '{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (8, 4, 'gpu_reset', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:08:53', '2027-01-04 08:09:53', 'repaired', 'The GPU was reset.', '{"runbook": "gpu_reset", "id": "run-id", "incident": "7-0a1b", "force": true, "change": "run-change", "hostname": "n11", "boot_id": "00000000-0000-4000-8000-000000000002", "uptime": 156.5, "gpu_count": 157, "mig_gpus": 158, "gpu": "0000:5d:00", "diagnosis": {"verdict": "faulty", "runbook": "gpu_reset", "findings": [{"check": "xid", "verdict": "faulty", "message": "finding-message", "gpu": "0000:5d:00", "runbook": "gpu_reset", "code": 159, "logged_at": 160, "retirable": true, "rule": "xid_119", "confidence": "medium", "evidence": ["finding-evidence"], "advice": "finding-advice", "needs_deep_proof": true, "logged_since": 161}], "confidence": "medium"}, "remaining": {"verdict": "faulty", "runbook": "gpu_reset", "findings": [{"check": "xid", "verdict": "faulty", "message": "finding-message", "gpu": "0000:5d:00", "runbook": "gpu_reset", "code": 162, "logged_at": 163, "retirable": true, "rule": "xid_119", "confidence": "medium", "evidence": ["finding-evidence"], "advice": "finding-advice", "needs_deep_proof": true, "logged_since": 164}], "confidence": "medium"}, "suspects": [{"pci": "0000:5d:00", "uuid": "GPU-7c3f19ce-da43-52bf-99db-9f3349f15d5e", "serial": "1000000000013", "nvlinks": 165, "link_width": 166, "name": "knowngpu-name", "part_number": "knowngpu-part-number", "vbios": "knowngpu-vbios", "persistence": true, "lowered_power_mw": 167, "mig": {"enabled": true, "enabled_after_reset": true, "instances": [{"profile": 168, "start": 169, "size": 170, "compute_profiles": [171]}], "device_uuids": ["mig-device-uuids"]}}], "probation_since": 1798963372.5, "failed": ["power_cap"], "on_probation": ["restart_job"], "next_runbook": "drain_and_reboot", "unfinished": "page_retirement", "tested_at": 1798963373.5, "hindrance": "run-hindrance", "arrival": {"boards": ["1000000000013"], "first_seen_at": 1798963374.5, "burn_ins": 175, "accepted_at": 1798963376.5}, "soak": {"seconds": 177.5, "readings": 178, "gpus": [{"pci": "0000:5d:00", "index": 179, "uuid": "GPU-7c3f19ce-da43-52bf-99db-9f3349f15d5e", "name": "gpuunderload-name", "serial": "1000000000013", "vbios": "gpuunderload-vbios", "uses_mig": true, "power_limit_watts": 180.5, "rounds": 181, "memory_speed": 182.5, "upload_speed": 183.5, "download_speed": 184.5, "temperature": 185, "memory_temperature": 186, "sm_clock": 187.5, "power_watts": 188.5, "clock_events": ["hw_slowdown"], "new_errors": {"dram_corrected": 189}}], "nccl": {"status": "unusable", "detail": "nccl-detail", "bus_speed": 190.5}, "driver": "soak-driver", "system_serial": "soak-system-serial", "other_nodes": [{"measure": "comparison-measure", "unit": "comparison-unit", "own": 191.5, "usual": 192.5, "peers": 193, "falls_short": true}]}, "level": "deep", "lockstep": 194.5, "epoch": 195, "expires_at": 1798963396.5, "acts": true, "resumes": true, "resumed_runbook": "driver_reload", "only_releases": true, "drained_for": 197.5, "scheduler_read": true, "fence_reason": "run-fence-reason", "jobs": [{"label": "job-label", "id": "job-id", "owner": "training", "nodes": 198, "gpus": 199, "node_list": "n[11-12]", "key": "job-key", "is_ending": true}], "has_lost_gpu": true, "hung_work": ["run-hung-work"], "ended_work": ["run-ended-work"], "node_is_down": true, "down_since": 1798963400.5, "awaits_boot": true, "fenced": true, "fenced_by_other": true, "is_spare": true, "stand_in": "run-stand-in", "acted": true, "validated": true, "steps": [{"phase": "act", "summary": "step-summary"}]}', '{"fence": 1.5, "act": 20.25}', '{"boot_id": "00000000-0000-4000-8000-000000000002", "hostname": "n11", "system_uuid": "snapshot-system-uuid", "system_serial": "snapshot-system-serial", "is_saved": true, "taken_at": 1798963406.5, "uptime": 207.5, "gpus": [{"pci": "0000:5d:00", "uuid": "GPU-7c3f19ce-da43-52bf-99db-9f3349f15d5e", "index": 208, "minor": 209, "name": "gpu-name", "serial": "1000000000013", "part_number": "gpu-part-number", "vbios": "gpu-vbios", "architecture": 9, "vgpu_guest": true, "persistence": true, "mig": {"enabled": true, "enabled_after_reset": true, "instances": [{"profile": 210, "start": 211, "size": 212, "compute_profiles": [213]}], "device_uuids": ["mig-device-uuids"]}, "recovery_action": 214, "ecc_volatile": {"dram_corrected": 215, "dram_uncorrected": 216, "sram_corrected": 217, "sram_uncorrected": 218}, "ecc_aggregate": {"dram_corrected": 219, "dram_uncorrected": 220, "sram_corrected": 221, "sram_uncorrected": 222}, "sram_threshold_exceeded": true, "rows_remapped": 223, "banks_without_spares": 224, "remap_pending": true, "remap_failed": true, "pages_retired": 225, "retirement_pending": true, "repair_pending": true, "memory_unrepairable": true, "temperature": 226, "memory_temperature": 227, "thermal_margin": 228, "fan": 229, "utilisation": 230, "memory_in_use": 231, "power_mw": 232, "power_limit_mw": 233, "default_power_limit_mw": 234, "min_power_limit_mw": 235, "sm_clock": 236, "clock_events": ["hw_slowdown"], "pcie_generation": 237, "pcie_width": 238, "pcie_replays": 239, "nvlinks": ["up"], "nvlink_errors": 240, "fabric_state": 241, "fabric_status": 242, "fabric_unhealthy": true, "fabric_degraded": true, "lost": true, "needs_reset": true, "unread": {"nvml": "gpu-unread"}}], "unnamed_gpus": 243, "bus": [{"pci": "0000:5d:00", "is_switch": true, "driver": "busdevice-driver", "link_width": 244, "is_unbound": true}], "driver": {"loaded": "driver-loaded", "on_disk": "driver-on-disk", "library": "driver-library", "modules": ["driver-modules"], "drm_options": ["driver-drm-options"], "in_container": true, "mismatch": true, "hung": true}, "log": {"position": 245, "events": [{"kind": "xid", "code": 246, "pci": "0000:5d:00", "qualifier": "kernelevent-qualifier", "text": "kernelevent-text", "first": 247, "last": 248, "count": 249, "registers": [250], "stamp": "kernelevent-stamp"}], "gaps": ["kernellog-gaps"]}, "holders": [{"pid": 251, "name": "holder-name", "uid": 252, "unit": "holder-unit", "minors": [253], "job": "holder-job"}], "services": {"nvidia-persistenced": "snapshot-services"}, "infiniband": [{"name": "infinibandport-name", "state": "infinibandport-state", "rate": "infinibandport-rate", "times_down": 254}], "dcgm_health": [{"test": "dcgmresult-test", "status": "skip", "gpu": "0000:5d:00", "code": 255, "message": "dcgmresult-message", "part": "dcgmresult-part"}], "dcgm_diagnostic": [{"test": "dcgmresult-test", "status": "skip", "gpu": "0000:5d:00", "code": 256, "message": "dcgmresult-message", "part": "dcgmresult-part"}], "stuck_probes": [{"boot_id": "00000000-0000-4000-8000-000000000002", "namespace": "pid:[1]", "pid": 257, "started": "128557"}], "unread": {"nvml": "snapshot-unread"}, "gaps": {"nvml": "snapshot-gaps"}}', 'PLAY RECAP', '{"acts": true, "when_down": true, "restarts_jobs": true, "is_dry": true}', '{"began_at": "2027-01-04T04:39:00Z", "began_with": "history-began-with", "trends": [{"gpu": "0000:5d:00", "measure": "trend-measure", "usual": 202.5, "now": 203.5, "since": "2027-01-04T04:36:00Z", "summary": "trend-summary"}], "slowdown": {"cause": "unknown", "since": "2027-01-04T04:35:00Z", "summary": "slowdown-summary"}, "problems": ["history-problems"]}', '{"boot_id": "00000000-0000-4000-8000-000000000002", "hostname": "n11", "system_uuid": "snapshot-system-uuid", "system_serial": "snapshot-system-serial", "is_saved": true, "taken_at": 1798963458.5, "uptime": 259.5, "gpus": [{"pci": "0000:5d:00", "uuid": "GPU-7c3f19ce-da43-52bf-99db-9f3349f15d5e", "index": 260, "minor": 261, "name": "gpu-name", "serial": "1000000000013", "part_number": "gpu-part-number", "vbios": "gpu-vbios", "architecture": 9, "vgpu_guest": true, "persistence": true, "mig": {"enabled": true, "enabled_after_reset": true, "instances": [{"profile": 262, "start": 263, "size": 264, "compute_profiles": [265]}], "device_uuids": ["mig-device-uuids"]}, "recovery_action": 266, "ecc_volatile": {"dram_corrected": 267, "dram_uncorrected": 268, "sram_corrected": 269, "sram_uncorrected": 270}, "ecc_aggregate": {"dram_corrected": 271, "dram_uncorrected": 272, "sram_corrected": 273, "sram_uncorrected": 274}, "sram_threshold_exceeded": true, "rows_remapped": 275, "banks_without_spares": 276, "remap_pending": true, "remap_failed": true, "pages_retired": 277, "retirement_pending": true, "repair_pending": true, "memory_unrepairable": true, "temperature": 278, "memory_temperature": 279, "thermal_margin": 280, "fan": 281, "utilisation": 282, "memory_in_use": 283, "power_mw": 284, "power_limit_mw": 285, "default_power_limit_mw": 286, "min_power_limit_mw": 287, "sm_clock": 288, "clock_events": ["hw_slowdown"], "pcie_generation": 289, "pcie_width": 290, "pcie_replays": 291, "nvlinks": ["up"], "nvlink_errors": 292, "fabric_state": 293, "fabric_status": 294, "fabric_unhealthy": true, "fabric_degraded": true, "lost": true, "needs_reset": true, "unread": {"nvml": "gpu-unread"}}], "unnamed_gpus": 295, "bus": [{"pci": "0000:5d:00", "is_switch": true, "driver": "busdevice-driver", "link_width": 296, "is_unbound": true}], "driver": {"loaded": "driver-loaded", "on_disk": "driver-on-disk", "library": "driver-library", "modules": ["driver-modules"], "drm_options": ["driver-drm-options"], "in_container": true, "mismatch": true, "hung": true}, "log": {"position": 297, "events": [{"kind": "xid", "code": 298, "pci": "0000:5d:00", "qualifier": "kernelevent-qualifier", "text": "kernelevent-text", "first": 299, "last": 300, "count": 301, "registers": [302], "stamp": "kernelevent-stamp"}], "gaps": ["kernellog-gaps"]}, "holders": [{"pid": 303, "name": "holder-name", "uid": 304, "unit": "holder-unit", "minors": [305], "job": "holder-job"}], "services": {"nvidia-persistenced": "snapshot-services"}, "infiniband": [{"name": "infinibandport-name", "state": "infinibandport-state", "rate": "infinibandport-rate", "times_down": 306}], "dcgm_health": [{"test": "dcgmresult-test", "status": "skip", "gpu": "0000:5d:00", "code": 307, "message": "dcgmresult-message", "part": "dcgmresult-part"}], "dcgm_diagnostic": [{"test": "dcgmresult-test", "status": "skip", "gpu": "0000:5d:00", "code": 308, "message": "dcgmresult-message", "part": "dcgmresult-part"}], "stuck_probes": [{"boot_id": "00000000-0000-4000-8000-000000000002", "namespace": "pid:[1]", "pid": 309, "started": "128557"}], "unread": {"nvml": "snapshot-unread"}, "gaps": {"nvml": "snapshot-gaps"}}');
INSERT INTO public.attempts VALUES (9, 5, 'investigate', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:10:56', '2027-01-04 08:10:56', 'diagnosed', 'It ended as diagnosed.', '{"runbook": "investigate", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "drain_and_reboot", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n6", "gpu": "0000:3b:00", "runbook": "drain_and_reboot", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": true, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": false, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": []}', '{}', NULL, 'PLAY RECAP', '{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (10, 5, 'drain_and_reboot', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:10:56', '2027-01-04 08:11:03', 'approval_needed', 'It ended as approval_needed.', '{"runbook": "drain_and_reboot", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "drain_and_reboot", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n6", "gpu": "0000:3b:00", "runbook": "drain_and_reboot", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": false, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": true, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": [{"phase": "fence", "summary": "fence by drain_and_reboot"}]}', '{"fence": 0.0}', NULL, 'PLAY RECAP', '{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (11, 6, 'investigate', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:13:06', '2027-01-04 08:13:06', 'diagnosed', 'It ended as diagnosed.', '{"runbook": "investigate", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "drain_and_reboot", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n7", "gpu": "0000:3b:00", "runbook": "drain_and_reboot", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": true, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": false, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": []}', '{}', NULL, 'PLAY RECAP', '{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (12, 6, 'drain_and_reboot', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:13:06', '2027-01-04 08:13:13', 'approval_needed', 'It ended as approval_needed.', '{"runbook": "drain_and_reboot", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "drain_and_reboot", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n7", "gpu": "0000:3b:00", "runbook": "drain_and_reboot", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": false, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": true, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": [{"phase": "fence", "summary": "fence by drain_and_reboot"}]}', '{"fence": 0.0}', NULL, 'PLAY RECAP', '{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (13, 7, 'investigate', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:15:16', '2027-01-04 08:15:16', 'diagnosed', 'It ended as diagnosed.', '{"runbook": "investigate", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "drain_and_reboot", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n1", "gpu": "0000:3b:00", "runbook": "drain_and_reboot", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": true, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": false, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": []}', '{}', NULL, 'PLAY RECAP', '{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (14, 7, 'drain_and_reboot', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:15:16', '2027-01-04 08:15:23', 'approval_needed', 'It ended as approval_needed.', '{"runbook": "drain_and_reboot", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "drain_and_reboot", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n1", "gpu": "0000:3b:00", "runbook": "drain_and_reboot", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": false, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": true, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": [{"phase": "fence", "summary": "fence by drain_and_reboot"}]}', '{"fence": 0.0}', NULL, 'PLAY RECAP', '{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (15, 8, 'investigate', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:17:26', '2027-01-04 08:17:26', 'diagnosed', 'It ended as diagnosed.', '{"runbook": "investigate", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "gpu_reset", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n8", "gpu": "0000:3b:00", "runbook": "gpu_reset", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": true, "fence_reason": "", "jobs": [{"label": "job 41", "id": "41", "owner": "training", "nodes": 2, "gpus": 16, "node_list": "n[8,12]", "key": "", "is_ending": false}], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": false, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": []}', '{}', NULL, 'PLAY RECAP', '{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (17, 9, 'investigate', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:18:33', '2027-01-04 08:18:33', 'diagnosed', 'It ended as diagnosed.', '{"runbook": "investigate", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "gpu_reset", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n9", "gpu": "0000:3b:00", "runbook": "gpu_reset", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": true, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": false, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": []}', '{}', NULL, 'PLAY RECAP', '{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (16, 8, 'gpu_reset', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:17:26', '2027-01-04 08:17:33', 'jobs_running', 'It ended as jobs_running.', '{"runbook": "gpu_reset", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "gpu_reset", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n8", "gpu": "0000:3b:00", "runbook": "gpu_reset", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": false, "fence_reason": "", "jobs": [{"label": "job 41", "id": "41", "owner": "training", "nodes": 2, "gpus": 16, "node_list": "n[8,12]", "key": "", "is_ending": false}], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": true, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": [{"phase": "fence", "summary": "fence by gpu_reset"}]}', '{"fence": 0.0}', NULL, 'PLAY RECAP', '{"acts": true, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (20, 11, 'investigate', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:36:13', NULL, NULL, '', '{"runbook": "investigate", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": null, "remaining": null, "suspects": [], "probation_since": 0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0, "epoch": 0, "expires_at": 0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0, "scheduler_read": false, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0, "awaits_boot": false, "fenced": false, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": []}', '{}', NULL, NULL, '{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (18, 9, 'gpu_reset', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:18:33', NULL, NULL, '', '{"runbook": "gpu_reset", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "gpu_reset", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n9", "gpu": "0000:3b:00", "runbook": "gpu_reset", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": false, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": true, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": true, "validated": false, "steps": [{"phase": "fence", "summary": "fence by gpu_reset"}, {"phase": "drain", "summary": "drain by gpu_reset"}, {"phase": "act", "summary": "act by gpu_reset"}]}', '{"fence": 0.0, "drain": 0.01, "act": 0.01}', NULL, NULL, '{"acts": true, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.attempts VALUES (19, 10, 'investigate', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}', 1, '2027-01-04 08:35:13', '2027-01-04 08:35:13', 'diagnosed', 'It ended as diagnosed.', '{"runbook": "investigate", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "gpu_reset", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n2", "gpu": "0000:3b:00", "runbook": "gpu_reset", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": true, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": false, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": []}', '{}', NULL, 'PLAY RECAP', '{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}', NULL, NULL);
INSERT INTO public.audit VALUES (1, '2026-12-29 18:46:01.500431', 'oncall', 'opened', 'Xid 119', 1, 'gpu01');
INSERT INTO public.audit VALUES (2, '2026-12-29 18:46:01.521664', 'gpu-runbooks', 'started', 'investigate', 1, 'gpu01');
INSERT INTO public.audit VALUES (3, '2026-12-29 18:46:05.457604', 'gpu-runbooks', 'ended', 'investigate: diagnosed: The verdict is faulty: Xid 119 on GPU 1 (0000:2a:00): the GSP firmware stopped answering (and 1 more). Run gpu_reset.', 1, 'gpu01');
INSERT INTO public.audit VALUES (4, '2026-12-29 18:46:05.478661', 'gpu-runbooks', 'started', 'gpu_reset', 1, 'gpu01');
INSERT INTO public.audit VALUES (5, '2026-12-29 18:46:18.683516', 'gpu-runbooks', 'ended', 'gpu_reset: repaired: Repaired, validated and back in service.', 1, 'gpu01');
INSERT INTO public.audit VALUES (6, '2026-12-29 18:46:18.734295', 'gpu-runbooks', 'recovered', 'repaired: Repaired, validated and back in service.', 1, 'gpu01');
INSERT INTO public.audit VALUES (7, '2027-01-04 08:01:00', 'the sender', 'opened', 'no fault named', 2, 'n4');
INSERT INTO public.audit VALUES (8, '2027-01-04 08:01:03', 'gpu-runbooks', 'started', 'investigate', 2, 'n4');
INSERT INTO public.audit VALUES (9, '2027-01-04 08:01:03', 'gpu-runbooks', 'ended', 'investigate: diagnosed: It ended as diagnosed.', 2, 'n4');
INSERT INTO public.audit VALUES (10, '2027-01-04 08:01:03', 'gpu-runbooks', 'started', 'drain_and_reboot, with no leave to act', 2, 'n4');
INSERT INTO public.audit VALUES (11, '2027-01-04 08:01:10', 'gpu-runbooks', 'ended', 'drain_and_reboot: approval_needed: It ended as approval_needed.', 2, 'n4');
INSERT INTO public.audit VALUES (12, '2027-01-04 08:01:10', 'gpu-runbooks', 'approval_requested', 'drain_and_reboot, power_cycle if need be, because: trouble on n4', 2, 'n4');
INSERT INTO public.audit VALUES (13, '2027-01-04 08:01:10', 'gpu-runbooks', 'waiting', 'approval_needed: Approval is needed for drain_and_reboot, power_cycle if need be. `gpu-runbooks approve 2 --request 1` or `run --yes` gives it. The node stays fenced.', 2, 'n4');
INSERT INTO public.audit VALUES (14, '2027-01-04 08:02:10', 'oncall', 'approval_granted', 'drain_and_reboot, power_cycle if need be: the node is idle', 2, 'n4');
INSERT INTO public.audit VALUES (15, '2027-01-04 08:02:15', 'gpu-runbooks', 'started', 'drain_and_reboot', 2, 'n4');
INSERT INTO public.audit VALUES (16, '2027-01-04 08:02:43', 'gpu-runbooks', 'ended', 'drain_and_reboot: repaired: It ended as repaired.', 2, 'n4');
INSERT INTO public.audit VALUES (17, '2027-01-04 08:02:43', 'gpu-runbooks', 'recovered', 'repaired: It ended as repaired.', 2, 'n4');
INSERT INTO public.audit VALUES (18, '2027-01-04 08:03:43', 'the sender', 'opened', 'no fault named', 3, 'n5');
INSERT INTO public.audit VALUES (19, '2027-01-04 08:03:46', 'gpu-runbooks', 'started', 'investigate', 3, 'n5');
INSERT INTO public.audit VALUES (20, '2027-01-04 08:03:46', 'gpu-runbooks', 'ended', 'investigate: diagnosed: It ended as diagnosed.', 3, 'n5');
INSERT INTO public.audit VALUES (21, '2027-01-04 08:03:46', 'gpu-runbooks', 'started', 'drain_and_reboot, with no leave to act', 3, 'n5');
INSERT INTO public.audit VALUES (22, '2027-01-04 08:03:53', 'gpu-runbooks', 'ended', 'drain_and_reboot: approval_needed: It ended as approval_needed.', 3, 'n5');
INSERT INTO public.audit VALUES (23, '2027-01-04 08:03:53', 'gpu-runbooks', 'approval_requested', 'drain_and_reboot, power_cycle if need be, because: trouble on n5', 3, 'n5');
INSERT INTO public.audit VALUES (24, '2027-01-04 08:03:53', 'gpu-runbooks', 'waiting', 'approval_needed: Approval is needed for drain_and_reboot, power_cycle if need be. `gpu-runbooks approve 3 --request 2` or `run --yes` gives it. The node stays fenced.', 3, 'n5');
INSERT INTO public.audit VALUES (25, '2027-01-04 08:04:53', 'oncall', 'approval_rejected', 'drain_and_reboot, power_cycle if need be: a technician is on it', 3, 'n5');
INSERT INTO public.audit VALUES (26, '2027-01-04 08:04:53', 'oncall', 'held', 'approval_rejected: oncall rejected drain_and_reboot, power_cycle if need be. To be asked again, send a payload that names the runbook; or repair it by hand and run return_to_service. The node stays fenced.', 3, 'n5');
INSERT INTO public.audit VALUES (27, '2027-01-04 08:07:53', 'the sender', 'opened', 'Xid 119', 4, 'n11');
INSERT INTO public.audit VALUES (28, '2027-01-04 08:10:53', 'the sender', 'opened', 'no fault named', 5, 'n6');
INSERT INTO public.audit VALUES (29, '2027-01-04 08:10:56', 'gpu-runbooks', 'started', 'investigate', 5, 'n6');
INSERT INTO public.audit VALUES (30, '2027-01-04 08:10:56', 'gpu-runbooks', 'ended', 'investigate: diagnosed: It ended as diagnosed.', 5, 'n6');
INSERT INTO public.audit VALUES (31, '2027-01-04 08:10:56', 'gpu-runbooks', 'started', 'drain_and_reboot, with no leave to act', 5, 'n6');
INSERT INTO public.audit VALUES (32, '2027-01-04 08:11:03', 'gpu-runbooks', 'ended', 'drain_and_reboot: approval_needed: It ended as approval_needed.', 5, 'n6');
INSERT INTO public.audit VALUES (33, '2027-01-04 08:11:03', 'gpu-runbooks', 'approval_requested', 'drain_and_reboot, power_cycle if need be, because: trouble on n6', 5, 'n6');
INSERT INTO public.audit VALUES (34, '2027-01-04 08:11:03', 'gpu-runbooks', 'waiting', 'approval_needed: Approval is needed for drain_and_reboot, power_cycle if need be. `gpu-runbooks approve 5 --request 3` or `run --yes` gives it. The node stays fenced.', 5, 'n6');
INSERT INTO public.audit VALUES (35, '2027-01-04 08:13:03', 'the sender', 'opened', 'no fault named', 6, 'n7');
INSERT INTO public.audit VALUES (36, '2027-01-04 08:13:06', 'gpu-runbooks', 'started', 'investigate', 6, 'n7');
INSERT INTO public.audit VALUES (37, '2027-01-04 08:13:06', 'gpu-runbooks', 'ended', 'investigate: diagnosed: It ended as diagnosed.', 6, 'n7');
INSERT INTO public.audit VALUES (38, '2027-01-04 08:13:06', 'gpu-runbooks', 'started', 'drain_and_reboot, with no leave to act', 6, 'n7');
INSERT INTO public.audit VALUES (39, '2027-01-04 08:13:13', 'gpu-runbooks', 'ended', 'drain_and_reboot: approval_needed: It ended as approval_needed.', 6, 'n7');
INSERT INTO public.audit VALUES (40, '2027-01-04 08:13:13', 'gpu-runbooks', 'approval_requested', 'drain_and_reboot, power_cycle if need be, because: trouble on n7', 6, 'n7');
INSERT INTO public.audit VALUES (41, '2027-01-04 08:13:13', 'gpu-runbooks', 'waiting', 'approval_needed: Approval is needed for drain_and_reboot, power_cycle if need be. `gpu-runbooks approve 6 --request 4` or `run --yes` gives it. The node stays fenced.', 6, 'n7');
INSERT INTO public.audit VALUES (42, '2027-01-04 08:15:13', 'the sender', 'opened', 'no fault named', 7, 'n1');
INSERT INTO public.audit VALUES (43, '2027-01-04 08:15:16', 'gpu-runbooks', 'started', 'investigate', 7, 'n1');
INSERT INTO public.audit VALUES (44, '2027-01-04 08:15:16', 'gpu-runbooks', 'ended', 'investigate: diagnosed: It ended as diagnosed.', 7, 'n1');
INSERT INTO public.audit VALUES (45, '2027-01-04 08:15:16', 'gpu-runbooks', 'started', 'drain_and_reboot, with no leave to act', 7, 'n1');
INSERT INTO public.audit VALUES (46, '2027-01-04 08:15:23', 'gpu-runbooks', 'ended', 'drain_and_reboot: approval_needed: It ended as approval_needed.', 7, 'n1');
INSERT INTO public.audit VALUES (47, '2027-01-04 08:15:23', 'gpu-runbooks', 'approval_requested', 'drain_and_reboot, power_cycle if need be, because: trouble on n1', 7, 'n1');
INSERT INTO public.audit VALUES (48, '2027-01-04 08:15:23', 'gpu-runbooks', 'waiting', 'approval_needed: Approval is needed for drain_and_reboot, power_cycle if need be. `gpu-runbooks approve 7 --request 5` or `run --yes` gives it. The node stays fenced.', 7, 'n1');
INSERT INTO public.audit VALUES (49, '2027-01-04 08:16:23', 'oncall', 'cancel_requested', 'the board will be replaced', 7, 'n1');
INSERT INTO public.audit VALUES (50, '2027-01-04 08:16:23', 'gpu-runbooks', 'approval_withdrawn', 'drain_and_reboot, power_cycle if need be', 7, 'n1');
INSERT INTO public.audit VALUES (51, '2027-01-04 08:16:23', 'oncall', 'cancelled', 'cancelled: oncall cancelled it. The node stays fenced until return_to_service is run.', 7, 'n1');
INSERT INTO public.audit VALUES (52, '2027-01-04 08:17:23', 'the sender', 'opened', 'no fault named', 8, 'n8');
INSERT INTO public.audit VALUES (53, '2027-01-04 08:17:26', 'gpu-runbooks', 'started', 'investigate', 8, 'n8');
INSERT INTO public.audit VALUES (54, '2027-01-04 08:17:26', 'gpu-runbooks', 'ended', 'investigate: diagnosed: It ended as diagnosed.', 8, 'n8');
INSERT INTO public.audit VALUES (55, '2027-01-04 08:17:26', 'gpu-runbooks', 'started', 'gpu_reset', 8, 'n8');
INSERT INTO public.audit VALUES (56, '2027-01-04 08:17:33', 'gpu-runbooks', 'ended', 'gpu_reset: jobs_running: It ended as jobs_running.', 8, 'n8');
INSERT INTO public.audit VALUES (57, '2027-01-04 08:17:33', 'gpu-runbooks', 'waiting', 'jobs_running: It ended as jobs_running.', 8, 'n8');
INSERT INTO public.audit VALUES (58, '2027-01-04 08:18:33', 'the sender', 'signal_related', 'job_stall: it shares a job with the faulty node', 8, 'n12');
INSERT INTO public.audit VALUES (59, '2027-01-04 08:18:33', 'oncall', 'opened', 'no fault named', 9, 'n9');
INSERT INTO public.audit VALUES (60, '2027-01-04 08:18:33', 'gpu-runbooks', 'started', 'investigate', 9, 'n9');
INSERT INTO public.audit VALUES (61, '2027-01-04 08:18:33', 'gpu-runbooks', 'ended', 'investigate: diagnosed: It ended as diagnosed.', 9, 'n9');
INSERT INTO public.audit VALUES (62, '2027-01-04 08:18:33', 'gpu-runbooks', 'started', 'gpu_reset', 9, 'n9');
INSERT INTO public.audit VALUES (63, '2027-01-04 08:35:13', 'oncall', 'opened', 'no fault named', 10, 'n2');
INSERT INTO public.audit VALUES (64, '2027-01-04 08:35:13', 'gpu-runbooks', 'started', 'investigate', 10, 'n2');
INSERT INTO public.audit VALUES (65, '2027-01-04 08:35:13', 'gpu-runbooks', 'ended', 'investigate: diagnosed: It ended as diagnosed.', 10, 'n2');
INSERT INTO public.audit VALUES (66, '2027-01-04 08:35:13', 'gpu-runbooks', 'breaker_opened', 'What happened: 9 nodes failed within 3600 s: n1, n11, n2, n4, n5, n6, n7, n8, n9
What was done: No further node of the fleet is fenced or repaired. A repair that has begun to act is finished.
What is needed: Look for a common cause, such as power, cooling, a switch or a new driver. Then run `gpu-runbooks breaker reset`.', NULL, NULL);
INSERT INTO public.audit VALUES (67, '2027-01-04 08:35:13', 'gpu-runbooks', 'waiting', 'breaker_open: The breaker of the fleet is open: too many nodes failed together. Find the cause, then reset it.', 10, 'n2');
INSERT INTO public.audit VALUES (68, '2027-01-04 08:36:13', 'oncall', 'opened', 'no fault named', 11, 'n10');
INSERT INTO public.audit VALUES (69, '2027-01-04 08:36:13', 'gpu-runbooks', 'started', 'investigate', 11, 'n10');
INSERT INTO public.audit VALUES (70, '2027-01-04 08:37:13', 'oncall', 'approval_granted', 'drain_and_reboot, power_cycle if need be: go ahead', 6, 'n7');
INSERT INTO public.audit VALUES (71, '2027-01-04 08:38:13', 'oncall', 'paused', 'oncall has paused the fleet until it is resumed: firmware', NULL, NULL);
INSERT INTO public.audit VALUES (72, '2027-01-04 08:39:13', 'cron', 'paused', 'cron has paused the node n3 until 2099-01-01 00:00 UTC.', NULL, NULL);
INSERT INTO public.breakers VALUES ('fleet', '2027-01-04 08:35:13', NULL, '["n1", "n11", "n2", "n4", "n5", "n6", "n7", "n8", "n9"]');
INSERT INTO public.breakers VALUES ('rack r1', NULL, '2027-01-04 08:00:00', '[]');
INSERT INTO public.imported VALUES (1, 'n13', '2026-12-26 08:00:00', '2026-12-27 08:00:00', 'Xid 79', 'r1');
INSERT INTO public.incidents VALUES (2, 'n4', NULL, 'recovered', 11, 'repaired', 'It ended as repaired.', '2027-01-04 08:01:00', NULL, '2027-01-04 08:02:43', '2027-01-04 08:01:03', '2027-01-04 08:01:03', '2027-01-04 08:02:43', NULL, NULL, false, NULL, NULL, NULL, NULL);
INSERT INTO public.incidents VALUES (1, 'gpu01', NULL, 'recovered', 7, 'repaired', 'Repaired, validated and back in service.', '2026-12-29 18:46:01.500431', NULL, '2026-12-29 18:46:18.734295', '2026-12-29 18:46:05.457604', '2026-12-29 18:46:05.478661', '2026-12-29 18:46:18.734295', NULL, NULL, false, NULL, NULL, NULL, NULL);
INSERT INTO public.incidents VALUES (5, 'n6', 'n6', 'waiting', 7, 'approval_needed', 'Approval is needed for drain_and_reboot, power_cycle if need be. `gpu-runbooks approve 5 --request 3` or `run --yes` gives it. The node stays fenced.', '2027-01-04 08:10:53', '2027-01-05 08:11:03', NULL, '2027-01-04 08:10:56', '2027-01-04 08:10:56', '2027-01-04 08:11:03', NULL, NULL, true, NULL, NULL, NULL, NULL);
INSERT INTO public.incidents VALUES (3, 'n5', NULL, 'held', 9, 'approval_rejected', 'oncall rejected drain_and_reboot, power_cycle if need be. To be asked again, send a payload that names the runbook; or repair it by hand and run return_to_service. The node stays fenced.', '2027-01-04 08:03:43', NULL, '2027-01-04 08:04:53', '2027-01-04 08:03:46', '2027-01-04 08:03:46', '2027-01-04 08:05:53', '2027-01-04 08:06:53', NULL, false, NULL, NULL, NULL, NULL);
INSERT INTO public.incidents VALUES (4, 'n11', NULL, 'recovered', 2, 'repaired', 'The GPU was reset.', '2027-01-04 08:07:53', NULL, '2027-01-04 08:09:53', '2027-01-04 08:08:53', '2027-01-04 08:08:54', NULL, NULL, NULL, false, NULL, NULL, NULL, NULL);
INSERT INTO public.incidents VALUES (8, 'n8', 'n8', 'waiting', 7, 'jobs_running', 'It ended as jobs_running.', '2027-01-04 08:17:23', '2027-01-04 08:17:35', NULL, '2027-01-04 08:17:26', '2027-01-04 08:17:26', '2027-01-04 08:17:33', NULL, NULL, true, NULL, NULL, NULL, NULL);
INSERT INTO public.incidents VALUES (7, 'n1', NULL, 'cancelled', 9, 'cancelled', 'oncall cancelled it. The node stays fenced until return_to_service is run.', '2027-01-04 08:15:13', NULL, '2027-01-04 08:16:23', '2027-01-04 08:15:16', '2027-01-04 08:15:16', '2027-01-04 08:16:23', NULL, NULL, true, NULL, 'oncall', NULL, NULL);
INSERT INTO public.incidents VALUES (10, 'n2', 'n2', 'waiting', 5, 'breaker_open', 'The breaker of the fleet is open: too many nodes failed together. Find the cause, then reset it.', '2027-01-04 08:35:13', '2027-01-04 08:45:13', NULL, '2027-01-04 08:35:13', '2027-01-04 08:35:13', '2027-01-04 08:35:13', NULL, NULL, false, NULL, NULL, NULL, NULL);
INSERT INTO public.incidents VALUES (6, 'n7', 'n7', 'waiting', 8, 'approval_needed', 'oncall approved drain_and_reboot, power_cycle if need be. The service, or the next `run`, goes on with it.', '2027-01-04 08:13:03', '2027-01-04 08:37:13', NULL, '2027-01-04 08:13:06', '2027-01-04 08:13:06', '2027-01-04 08:13:13', NULL, NULL, true, NULL, NULL, NULL, NULL);
INSERT INTO public.incidents VALUES (9, 'n9', 'n9', 'open', 5, '', '', '2027-01-04 08:18:33', NULL, NULL, '2027-01-04 08:18:33', '2027-01-04 08:18:33', NULL, NULL, '2027-01-04 12:00:20', true, 'repair', NULL, '0000000000000009', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}');
INSERT INTO public.incidents VALUES (11, 'n10', 'n10', 'open', 2, '', '', '2027-01-04 08:36:13', NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-04 12:00:20', false, 'look', NULL, '000000000000000b', '{"boot_id": "00000000-0000-4000-8000-000000000001", "namespace": "pid:[1]", "pid": 30812, "started": "67301"}');
INSERT INTO public.notices VALUES (1, '1-a2cf recovered repaired', 'notify', 'gpu01: recovered (repaired), incident 1', 'What happened: Xid 119 on GPU 1 (0000:2a:00): the GSP firmware stopped answering; GPU 1 (0000:2a:00): the driver asks for a reset
What was done: drained in Slurm; no work was running; reset GPU 1 (0000:2a:00); restored module nvidia_drm, persistence mode of GPU-32ac1f4d, service nvidia-dcgm, service dcgm-exporter; the scheduler reads it back as IDLE
What is needed: Nothing. Repaired, validated and back in service.', '[]', '2026-12-29 18:46:18.734295', NULL);
INSERT INTO public.notices VALUES (4, '3-0000 waiting approval_needed 2', 'page', 'n5: waiting (approval_needed), incident 3', 'What happened: trouble on n5
What was done: fence by drain_and_reboot
What is needed: Approval is needed for drain_and_reboot, power_cycle if need be. `gpu-runbooks approve 3 --request 2` or `run --yes` gives it. The node stays fenced. The request expires at 2027-01-05 08:03 UTC.', '[]', '2027-01-04 08:03:53', '2027-01-04 08:03:53');
INSERT INTO public.notices VALUES (5, '3-0000 held approval_rejected', 'notify', 'n5: held (approval_rejected), incident 3', 'What happened: trouble on n5
What was done: fence by drain_and_reboot
What is needed: oncall rejected drain_and_reboot, power_cycle if need be. To be asked again, send a payload that names the runbook; or repair it by hand and run return_to_service. The node stays fenced.', '[]', '2027-01-04 08:04:53', '2027-01-04 08:04:53');
INSERT INTO public.notices VALUES (6, '5-0000 waiting approval_needed 3', 'page', 'n6: waiting (approval_needed), incident 5', 'What happened: trouble on n6
What was done: fence by drain_and_reboot
What is needed: Approval is needed for drain_and_reboot, power_cycle if need be. `gpu-runbooks approve 5 --request 3` or `run --yes` gives it. The node stays fenced. The request expires at 2027-01-05 08:11 UTC.', '[]', '2027-01-04 08:11:03', '2027-01-04 08:11:03');
INSERT INTO public.notices VALUES (7, '6-0000 waiting approval_needed 4', 'page', 'n7: waiting (approval_needed), incident 6', 'What happened: trouble on n7
What was done: fence by drain_and_reboot
What is needed: Approval is needed for drain_and_reboot, power_cycle if need be. `gpu-runbooks approve 6 --request 4` or `run --yes` gives it. The node stays fenced. The request expires at 2027-01-05 08:13 UTC.', '[]', '2027-01-04 08:13:13', '2027-01-04 08:13:13');
INSERT INTO public.notices VALUES (8, '7-0000 waiting approval_needed 5', 'page', 'n1: waiting (approval_needed), incident 7', 'What happened: trouble on n1
What was done: fence by drain_and_reboot
What is needed: Approval is needed for drain_and_reboot, power_cycle if need be. `gpu-runbooks approve 7 --request 5` or `run --yes` gives it. The node stays fenced. The request expires at 2027-01-05 08:15 UTC.', '[]', '2027-01-04 08:15:23', '2027-01-04 08:15:23');
INSERT INTO public.notices VALUES (9, '7-0000 cancelled cancelled', 'notify', 'n1: cancelled, incident 7', 'What happened: trouble on n1
What was done: fence by drain_and_reboot
What is needed: oncall cancelled it. The node stays fenced until return_to_service is run.', '[]', '2027-01-04 08:16:23', '2027-01-04 08:16:23');
INSERT INTO public.notices VALUES (10, '8-0000 waiting jobs_running', 'notify', 'n8: waiting (jobs_running), incident 8', 'What happened: trouble on n8
What was done: fence by gpu_reset
What is needed: Nothing yet. The node is fenced, and is repaired after job 41.', '[]', '2027-01-04 08:17:33', '2027-01-04 08:17:33');
INSERT INTO public.notices VALUES (11, 'The breaker of the fleet is open 2027-01-04 08:35:13+00:00', 'page', 'The breaker of the fleet is open', 'What happened: 9 nodes failed within 3600 s: n1, n11, n2, n4, n5, n6, n7, n8, n9
What was done: No further node of the fleet is fenced or repaired. A repair that has begun to act is finished.
What is needed: Look for a common cause, such as power, cooling, a switch or a new driver. Then run `gpu-runbooks breaker reset`.', '[]', '2027-01-04 08:35:13', '2027-01-04 08:35:13');
INSERT INTO public.notices VALUES (2, '2-0000 waiting approval_needed 1', 'page', 'n4: waiting (approval_needed), incident 2', 'What happened: trouble on n4
What was done: fence by drain_and_reboot
What is needed: Approval is needed for drain_and_reboot, power_cycle if need be. `gpu-runbooks approve 2 --request 1` or `run --yes` gives it. The node stays fenced. The request expires at 2027-01-05 08:01 UTC.', '["0123456789abcdef"]', '2027-01-04 08:01:10', NULL);
INSERT INTO public.notices VALUES (3, '2-0000 recovered repaired', 'notify', 'n4: recovered (repaired), incident 2', 'What happened: trouble on n4
What was done: fence by drain_and_reboot; drain by drain_and_reboot; act by drain_and_reboot; release by drain_and_reboot
What is needed: Nothing. It ended as repaired.', '["0123456789abcdef"]', '2027-01-04 08:02:43', '2027-01-04 11:59:50');
INSERT INTO public.pauses VALUES ('fleet', 'oncall', '2027-01-04 08:38:13', NULL, 'firmware');
INSERT INTO public.pauses VALUES ('node n3', 'cron', '2027-01-04 08:39:13', '2099-01-01 00:00:00', '');
INSERT INTO public.peers VALUES ('n12', 8);
INSERT INTO public.repairs VALUES (1, '1000000000011', 'gpu_reset', '2026-12-29 18:46:05.478661');
INSERT INTO public.repairs VALUES (2, '1000000000013', 'gpu_reset', '2027-01-04 08:08:53');
INSERT INTO public.sign_ins VALUES ('0000000000000000000000000000000000000000000000000000000000000000', '2027-01-04 23:59:50');
INSERT INTO public.signals VALUES (1, 1, '2026-12-29 18:46:01.500431', '{"node": "gpu01", "xid": 119}', NULL, false);
INSERT INTO public.signals VALUES (2, 2, '2027-01-04 08:01:00', '{"node": "n4"}', 'alert n4', false);
INSERT INTO public.signals VALUES (3, 3, '2027-01-04 08:03:43', '{"node": "n5"}', 'alert n5', false);
INSERT INTO public.signals VALUES (4, 4, '2027-01-04 08:07:53', '{"node": "n11", "gpu": "0000:5d:00", "fault": "xid", "xid": 119, "runbook": "gpu_reset", "started_at": "2027-01-04T08:00:00Z", "detail": "GSP timeout"}', 'alert n11', false);
INSERT INTO public.signals VALUES (5, 5, '2027-01-04 08:10:53', '{"node": "n6"}', 'alert n6', false);
INSERT INTO public.signals VALUES (6, 6, '2027-01-04 08:13:03', '{"node": "n7"}', 'alert n7', false);
INSERT INTO public.signals VALUES (7, 7, '2027-01-04 08:15:13', '{"node": "n1"}', 'alert n1', false);
INSERT INTO public.signals VALUES (8, 8, '2027-01-04 08:17:23', '{"node": "n8"}', 'alert n8', false);
INSERT INTO public.signals VALUES (9, 8, '2027-01-04 08:18:33', '{"node": "n12", "fault": "job_stall"}', 'stall n12', true);
INSERT INTO public.signals VALUES (10, 9, '2027-01-04 08:18:33', '{"node": "n9"}', NULL, false);
INSERT INTO public.signals VALUES (11, 10, '2027-01-04 08:35:13', '{"node": "n2"}', NULL, false);
INSERT INTO public.signals VALUES (12, 11, '2027-01-04 08:36:13', '{"node": "n10"}', NULL, false);
INSERT INTO public.suspects VALUES ('1000000000011', 1);
INSERT INTO public.suspects VALUES ('1000000000011', 2);
INSERT INTO public.suspects VALUES ('1000000000013', 8);
SELECT pg_catalog.setval('public.approvals_id_seq', 5, true);
SELECT pg_catalog.setval('public.attempts_id_seq', 20, true);
SELECT pg_catalog.setval('public.audit_id_seq', 72, true);
SELECT pg_catalog.setval('public.imported_id_seq', 1, true);
SELECT pg_catalog.setval('public.incidents_id_seq', 11, true);
SELECT pg_catalog.setval('public.notices_id_seq', 11, true);
SELECT pg_catalog.setval('public.repairs_id_seq', 2, true);
SELECT pg_catalog.setval('public.signals_id_seq', 12, true);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.approvals
    ADD CONSTRAINT approvals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.attempts
    ADD CONSTRAINT attempts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.breakers
    ADD CONSTRAINT breakers_pkey PRIMARY KEY (scope);
ALTER TABLE ONLY public.imported
    ADD CONSTRAINT imported_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.incidents
    ADD CONSTRAINT incidents_listens_to_key UNIQUE (listens_to);
ALTER TABLE ONLY public.incidents
    ADD CONSTRAINT incidents_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.notices
    ADD CONSTRAINT notices_key_key UNIQUE (key);
ALTER TABLE ONLY public.notices
    ADD CONSTRAINT notices_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (scope);
ALTER TABLE ONLY public.peers
    ADD CONSTRAINT peers_pkey PRIMARY KEY (node, incident_id);
ALTER TABLE ONLY public.repairs
    ADD CONSTRAINT repairs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.sign_ins
    ADD CONSTRAINT sign_ins_pkey PRIMARY KEY (proof);
ALTER TABLE ONLY public.signals
    ADD CONSTRAINT signals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.suspects
    ADD CONSTRAINT suspects_pkey PRIMARY KEY (board, attempt_id);
CREATE INDEX ix_approvals_incident_id ON public.approvals USING btree (incident_id);
CREATE INDEX ix_approvals_status ON public.approvals USING btree (status);
CREATE INDEX ix_attempts_incident_id ON public.attempts USING btree (incident_id);
CREATE INDEX ix_audit_incident ON public.audit USING btree (incident);
CREATE INDEX ix_audit_node ON public.audit USING btree (node);
CREATE INDEX ix_imported_node ON public.imported USING btree (node);
CREATE INDEX ix_incidents_activity ON public.incidents USING btree (activity);
CREATE INDEX ix_incidents_claim ON public.incidents USING btree (claim);
CREATE INDEX ix_incidents_confirmed_at ON public.incidents USING btree (confirmed_at);
CREATE INDEX ix_incidents_is_out ON public.incidents USING btree (is_out);
CREATE INDEX ix_incidents_node ON public.incidents USING btree (node);
CREATE INDEX ix_incidents_state ON public.incidents USING btree (state);
CREATE INDEX ix_incidents_wake_at ON public.incidents USING btree (wake_at);
CREATE INDEX ix_notices_send_at ON public.notices USING btree (send_at);
CREATE INDEX ix_repairs_board ON public.repairs USING btree (board);
CREATE INDEX ix_signals_incident_id ON public.signals USING btree (incident_id);
CREATE INDEX ix_signals_key ON public.signals USING btree (key);
CREATE INDEX ix_suspects_attempt_id ON public.suspects USING btree (attempt_id);
ALTER TABLE ONLY public.approvals
    ADD CONSTRAINT approvals_incident_id_fkey FOREIGN KEY (incident_id) REFERENCES public.incidents(id);
ALTER TABLE ONLY public.attempts
    ADD CONSTRAINT attempts_incident_id_fkey FOREIGN KEY (incident_id) REFERENCES public.incidents(id);
ALTER TABLE ONLY public.peers
    ADD CONSTRAINT peers_incident_id_fkey FOREIGN KEY (incident_id) REFERENCES public.incidents(id);
ALTER TABLE ONLY public.signals
    ADD CONSTRAINT signals_incident_id_fkey FOREIGN KEY (incident_id) REFERENCES public.incidents(id);
ALTER TABLE ONLY public.suspects
    ADD CONSTRAINT suspects_attempt_id_fkey FOREIGN KEY (attempt_id) REFERENCES public.attempts(id);
