---
DOCUMENTATION:
  name: job_report
  short_description: Say why a job died, hangs or has slowed
  description: What the job has written makes a node a suspect. Only the node's own evidence confirms it.
  options:
    _input:
      description: The result of M(gpu.runbooks.job), with P(gpu.runbooks.job_hosts#filter) as C(hosts).
      type: dict
      required: true
    answers:
      description: The results of M(gpu.runbooks.job_evidence), in the order of those hosts.
      type: list
      required: true
    reread:
      description: A second result of the first node that answered, if that had to read the shared files.
      type: dict
      required: true
    ranks_per_node:
      description: The job's ranks on each node, or 0.
      type: int
      required: true
EXAMPLES: |
  report: "{{ found | gpu.runbooks.job_report(answers, {}, 0) }}"
RETURN:
  _value:
    description: The C(job), the C(verdict), each node's own verdict, and the C(timeline).
    type: dict
