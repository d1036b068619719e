-- Written by the release whose revision is 5.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('5');
CREATE TABLE approvals (
	id INTEGER NOT NULL,
	incident_id INTEGER NOT NULL,
	"plan" JSON NOT NULL,
	evidence JSON NOT NULL,
	requested_at DATETIME NOT NULL,
	expires_at DATETIME NOT NULL,
	status VARCHAR NOT NULL,
	answered_at DATETIME,
	approver TEXT,
	comment TEXT NOT NULL,
	signals_seen INTEGER NOT NULL,
	PRIMARY KEY (id),
	FOREIGN KEY(incident_id) REFERENCES incidents (id)
);
INSERT INTO "approvals" VALUES(1,1,'["drain_and_reboot", "power_cycle"]','["trouble on n1"]','2027-01-04 12:00:00.000000','2027-01-05 12:00:00.000000','withdrawn','2027-01-04 12:00:00.000000',NULL,'',0);
CREATE TABLE attempts (
	id INTEGER NOT NULL,
	incident_id INTEGER NOT NULL,
	runbook VARCHAR NOT NULL,
	owner JSON NOT NULL,
	signals_seen INTEGER NOT NULL,
	started_at DATETIME NOT NULL,
	ended_at DATETIME,
	reason VARCHAR,
	message TEXT NOT NULL,
	run JSON NOT NULL,
	phases JSON NOT NULL,
	snapshot JSON,
	output TEXT, grant JSON, history JSON, snapshot_after JSON,
	PRIMARY KEY (id),
	FOREIGN KEY(incident_id) REFERENCES incidents (id)
);
INSERT INTO "attempts" VALUES(1,1,'investigate','{"boot_id": "0", "namespace": "pid:[1]", "pid": 14435, "started": "128557"}',1,'2027-01-04 12:00:00.000000','2027-01-04 12:00:00.000000','diagnosed','It ended as diagnosed.','{"runbook": "investigate", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "drain_and_reboot", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n1", "gpu": "0000:3b:00", "runbook": "drain_and_reboot", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": true, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": false, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": []}','{}',NULL,'PLAY RECAP','{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}',NULL,NULL);
INSERT INTO "attempts" VALUES(2,1,'drain_and_reboot','{"boot_id": "0", "namespace": "pid:[1]", "pid": 14435, "started": "128557"}',1,'2027-01-04 12:00:00.000000','2027-01-04 12:00:00.000000','approval_needed','It ended as approval_needed.','{"runbook": "drain_and_reboot", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "drain_and_reboot", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n1", "gpu": "0000:3b:00", "runbook": "drain_and_reboot", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": false, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": true, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": [{"phase": "fence", "summary": "fence by drain_and_reboot"}]}','{"fence": 0.0}',NULL,'PLAY RECAP','{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}',NULL,NULL);
INSERT INTO "attempts" VALUES(3,2,'investigate','{"boot_id": "0", "namespace": "pid:[1]", "pid": 14435, "started": "128557"}',1,'2027-01-04 12:00:00.000000','2027-01-04 12:00:00.000000','diagnosed','It ended as diagnosed.','{"runbook": "investigate", "id": "", "incident": "", "force": false, "change": "", "hostname": null, "boot_id": null, "uptime": 0.0, "gpu_count": 0, "mig_gpus": 0, "gpu": null, "diagnosis": {"verdict": "faulty", "runbook": "gpu_reset", "findings": [{"check": "xid", "verdict": "faulty", "message": "trouble on n2", "gpu": "0000:3b:00", "runbook": "gpu_reset", "code": null, "logged_at": null, "retirable": false, "rule": "", "confidence": "high", "evidence": [], "advice": "", "needs_deep_proof": false, "logged_since": null}], "confidence": "high"}, "remaining": null, "suspects": [], "probation_since": 0.0, "failed": [], "on_probation": [], "next_runbook": null, "unfinished": null, "tested_at": null, "hindrance": null, "arrival": null, "soak": null, "level": null, "lockstep": 0.0, "epoch": 0, "expires_at": 0.0, "acts": false, "resumes": false, "resumed_runbook": null, "only_releases": false, "drained_for": 0.0, "scheduler_read": true, "fence_reason": "", "jobs": [], "has_lost_gpu": false, "hung_work": [], "ended_work": [], "node_is_down": false, "down_since": 0.0, "awaits_boot": false, "fenced": false, "fenced_by_other": false, "is_spare": false, "stand_in": null, "acted": false, "validated": false, "steps": []}','{}',NULL,'PLAY RECAP','{"acts": false, "when_down": false, "restarts_jobs": false, "is_dry": false}',NULL,NULL);
CREATE TABLE audit (
	id INTEGER NOT NULL,
	at DATETIME NOT NULL,
	actor TEXT NOT NULL,
	action VARCHAR NOT NULL,
	detail TEXT NOT NULL,
	incident INTEGER,
	node TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "audit" VALUES(1,'2027-01-04 12:00:00.000000','the sender','opened','no fault named',1,'n1');
INSERT INTO "audit" VALUES(2,'2027-01-04 12:00:00.000000','gpu-runbooks','started','investigate',1,'n1');
INSERT INTO "audit" VALUES(3,'2027-01-04 12:00:00.000000','gpu-runbooks','ended','investigate: diagnosed: It ended as diagnosed.',1,'n1');
INSERT INTO "audit" VALUES(4,'2027-01-04 12:00:00.000000','gpu-runbooks','started','drain_and_reboot, with no leave to act',1,'n1');
INSERT INTO "audit" VALUES(5,'2027-01-04 12:00:00.000000','gpu-runbooks','ended','drain_and_reboot: approval_needed: It ended as approval_needed.',1,'n1');
INSERT INTO "audit" VALUES(6,'2027-01-04 12:00:00.000000','gpu-runbooks','approval_requested','drain_and_reboot, power_cycle if need be, because: trouble on n1',1,'n1');
INSERT INTO "audit" VALUES(7,'2027-01-04 12:00:00.000000','gpu-runbooks','waiting','approval_needed: Approval is needed for drain_and_reboot, power_cycle if need be. `gpu-runbooks approve 1 --request 1` or `run --yes` gives it. The node stays fenced.',1,'n1');
INSERT INTO "audit" VALUES(8,'2027-01-04 12:00:00.000000','oncall','cancel_requested','',1,'n1');
INSERT INTO "audit" VALUES(9,'2027-01-04 12:00:00.000000','gpu-runbooks','approval_withdrawn','drain_and_reboot, power_cycle if need be',1,'n1');
INSERT INTO "audit" VALUES(10,'2027-01-04 12:00:00.000000','oncall','cancelled','cancelled: oncall cancelled it. The node stays fenced until return_to_service is run.',1,'n1');
INSERT INTO "audit" VALUES(11,'2027-01-04 12:00:00.000000','the sender','opened','no fault named',2,'n2');
INSERT INTO "audit" VALUES(12,'2027-01-04 12:00:00.000000','gpu-runbooks','started','investigate',2,'n2');
INSERT INTO "audit" VALUES(13,'2027-01-04 12:00:00.000000','gpu-runbooks','ended','investigate: diagnosed: It ended as diagnosed.',2,'n2');
INSERT INTO "audit" VALUES(14,'2027-01-04 12:00:00.000000','gpu-runbooks','breaker_opened','What happened: 2 nodes failed within 900 s: n1, n2
What was done: No further node of the fleet is fenced or repaired. A repair that has begun to act is finished.
What is needed: Look for a common cause, such as power, cooling, a switch or a new driver. Then run `gpu-runbooks breaker reset`.',NULL,NULL);
INSERT INTO "audit" VALUES(15,'2027-01-04 12:00:00.000000','gpu-runbooks','waiting','breaker_open: The breaker of the fleet is open: too many nodes failed together. Find the cause, then reset it.',2,'n2');
INSERT INTO "audit" VALUES(16,'2027-01-04 12:00:00.000000','oncall','paused','oncall has paused the fleet until it is resumed: firmware',NULL,NULL);
INSERT INTO "audit" VALUES(17,'2027-01-04 12:00:00.000000','cron','paused','cron has paused the node n3 until 2027-01-04 16:00 UTC.',NULL,NULL);
CREATE TABLE breakers (
	scope TEXT NOT NULL,
	opened_at DATETIME,
	reset_at DATETIME,
	nodes JSON NOT NULL,
	PRIMARY KEY (scope)
);
INSERT INTO "breakers" VALUES('fleet','2027-01-04 12:00:00.000000',NULL,'["n1", "n2"]');
CREATE TABLE imported (
	id INTEGER NOT NULL,
	node TEXT NOT NULL,
	started_at DATETIME NOT NULL,
	resolved_at DATETIME,
	fault TEXT,
	rack TEXT,
	PRIMARY KEY (id)
);
CREATE TABLE incidents (
	id INTEGER NOT NULL,
	node VARCHAR NOT NULL,
	listens_to VARCHAR,
	state VARCHAR NOT NULL,
	version INTEGER NOT NULL,
	reason VARCHAR NOT NULL,
	message TEXT NOT NULL,
	opened_at DATETIME NOT NULL,
	wake_at DATETIME,
	ended_at DATETIME, examined_at DATETIME, confirmed_at DATETIME, reviewed_at DATETIME, returned_at DATETIME, claimed_until DATETIME, is_out BOOLEAN DEFAULT 0 NOT NULL, activity VARCHAR, cancelled_by TEXT, claim VARCHAR, claimant JSON,
	PRIMARY KEY (id),
	UNIQUE (listens_to)
);
INSERT INTO "incidents" VALUES(1,'n1',NULL,'cancelled',9,'cancelled','oncall cancelled it. The node stays fenced until return_to_service is run.','2027-01-04 12:00:00.000000',NULL,'2027-01-04 12:00:00.000000','2027-01-04 12:00:00.000000','2027-01-04 12:00:00.000000','2027-01-04 12:00:00.000000',NULL,NULL,1,NULL,'oncall',NULL,NULL);
INSERT INTO "incidents" VALUES(2,'n2','n2','waiting',5,'breaker_open','The breaker of the fleet is open: too many nodes failed together. Find the cause, then reset it.','2027-01-04 12:00:00.000000','2027-01-04 12:10:00.000000',NULL,'2027-01-04 12:00:00.000000','2027-01-04 12:00:00.000000','2027-01-04 12:00:00.000000',NULL,NULL,0,NULL,NULL,NULL,NULL);
CREATE TABLE notices (
	id INTEGER NOT NULL,
	"key" TEXT NOT NULL,
	tier VARCHAR NOT NULL,
	title TEXT NOT NULL,
	body TEXT NOT NULL,
	delivered JSON NOT NULL,
	created_at DATETIME NOT NULL,
	send_at DATETIME,
	PRIMARY KEY (id),
	UNIQUE ("key")
);
INSERT INTO "notices" VALUES(1,'1-0000 waiting approval_needed 1','page','n1: waiting (approval_needed), incident 1','What happened: trouble on n1
What was done: fence by drain_and_reboot
What is needed: Approval is needed for drain_and_reboot, power_cycle if need be. `gpu-runbooks approve 1 --request 1` or `run --yes` gives it. The node stays fenced. The request expires at 2027-01-05 12:00 UTC.','[]','2027-01-04 12:00:00.000000','2027-01-04 12:00:00.000000');
INSERT INTO "notices" VALUES(2,'1-0000 cancelled cancelled','notify','n1: cancelled, incident 1','What happened: trouble on n1
What was done: fence by drain_and_reboot
What is needed: oncall cancelled it. The node stays fenced until return_to_service is run.','[]','2027-01-04 12:00:00.000000','2027-01-04 12:00:00.000000');
INSERT INTO "notices" VALUES(3,'The breaker of the fleet is open 2027-01-04 12:00:00+00:00','page','The breaker of the fleet is open','What happened: 2 nodes failed within 900 s: n1, n2
What was done: No further node of the fleet is fenced or repaired. A repair that has begun to act is finished.
What is needed: Look for a common cause, such as power, cooling, a switch or a new driver. Then run `gpu-runbooks breaker reset`.','[]','2027-01-04 12:00:00.000000','2027-01-04 12:00:00.000000');
CREATE TABLE pauses (
	scope TEXT NOT NULL,
	actor TEXT NOT NULL,
	since DATETIME NOT NULL,
	until DATETIME,
	comment TEXT NOT NULL,
	PRIMARY KEY (scope)
);
INSERT INTO "pauses" VALUES('fleet','oncall','2027-01-04 12:00:00.000000',NULL,'firmware');
INSERT INTO "pauses" VALUES('node n3','cron','2027-01-04 12:00:00.000000','2027-01-04 16:00:00.000000','');
CREATE TABLE peers (
	node VARCHAR NOT NULL,
	incident_id INTEGER NOT NULL,
	PRIMARY KEY (node, incident_id),
	FOREIGN KEY(incident_id) REFERENCES incidents (id)
);
CREATE TABLE repairs (
	id INTEGER NOT NULL,
	board VARCHAR NOT NULL,
	runbook VARCHAR NOT NULL,
	at DATETIME NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE sign_ins (
	proof VARCHAR NOT NULL,
	expires_at DATETIME NOT NULL,
	PRIMARY KEY (proof)
);
CREATE TABLE signals (
	id INTEGER NOT NULL,
	incident_id INTEGER NOT NULL,
	received_at DATETIME NOT NULL,
	body JSON NOT NULL, "key" VARCHAR, is_related BOOLEAN DEFAULT 0 NOT NULL,
	PRIMARY KEY (id),
	FOREIGN KEY(incident_id) REFERENCES incidents (id)
);
INSERT INTO "signals" VALUES(1,1,'2027-01-04 12:00:00.000000','{"node": "n1"}','alert n1',0);
INSERT INTO "signals" VALUES(2,2,'2027-01-04 12:00:00.000000','{"node": "n2"}',NULL,0);
CREATE TABLE suspects (
	board TEXT NOT NULL,
	attempt_id INTEGER NOT NULL,
	PRIMARY KEY (board, attempt_id),
	FOREIGN KEY(attempt_id) REFERENCES attempts (id)
);
CREATE INDEX ix_incidents_node ON incidents (node);
CREATE INDEX ix_signals_incident_id ON signals (incident_id);
CREATE INDEX ix_attempts_incident_id ON attempts (incident_id);
CREATE INDEX ix_repairs_board ON repairs (board);
CREATE INDEX ix_incidents_state ON incidents (state);
CREATE INDEX ix_incidents_wake_at ON incidents (wake_at);
CREATE INDEX ix_incidents_confirmed_at ON incidents (confirmed_at);
CREATE INDEX ix_incidents_is_out ON incidents (is_out);
CREATE INDEX ix_incidents_activity ON incidents (activity);
CREATE INDEX ix_incidents_claim ON incidents (claim);
CREATE INDEX ix_signals_key ON signals ("key");
CREATE INDEX ix_approvals_incident_id ON approvals (incident_id);
CREATE INDEX ix_approvals_status ON approvals (status);
CREATE INDEX ix_audit_incident ON audit (incident);
CREATE INDEX ix_audit_node ON audit (node);
CREATE INDEX ix_notices_send_at ON notices (send_at);
CREATE INDEX ix_imported_node ON imported (node);
CREATE INDEX ix_suspects_attempt_id ON suspects (attempt_id);
COMMIT;
