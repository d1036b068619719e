---
DOCUMENTATION:
  name: routing
  short_description: Take the service's routes and receiver from the example alertmanager.yml
  description: Aims the receiver at a site's service, and the tiers at the site's own receivers.
  options:
    _input:
      description: The parsed example.
      type: dict
      required: true
    url:
      description: The service's address, without a path.
      type: str
      required: true
    http_config:
      description: The webhook's C(http_config).
      type: dict
      required: true
    tier_receivers:
      description: The site's receiver for each tier. A tier that is left out goes to its default receiver.
      type: dict
      required: true
EXAMPLES: |
  routing: "{{ example | gpu.runbooks.routing('http://127.0.0.1:9480', {'authorization': {'credentials_file': 'token'}}, {}) }}"
RETURN:
  _value:
    description: The lists C(first_routes) and C(last_routes), which go around a site's own, and C(receivers).
    type: dict
