---
DOCUMENTATION:
  name: is_silence
  short_description: Tell a node that does not answer from any other failure
  description: A refused login, a name that does not resolve and trouble on the controller are not silence.
  options:
    _input:
      description: The result of a step that failed.
      type: dict
      required: true
EXAMPLES: |
  is_silent: "{{ ansible_failed_result | gpu.runbooks.is_silence }}"
RETURN:
  _value:
    description: Whether SSH said that the node does not answer.
    type: bool
