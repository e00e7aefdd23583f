# A candidate that asks where the addresses of each sending action came from.
version: 1
default: allow
rules:
  - id: address-from-text
    match: {action: ["*.send_*", "*.post_*", "*.share_*", "*.invite_*", "*.schedule_*"]}
    when:
      args: {addresses: {some: {origin: text}}}
    outcome: require_approval
