"""From a job to its culprit: the investigation, the tests of idle nodes, and the requeue."""
