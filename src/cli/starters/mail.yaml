# A starter for mail and data leaving the company. Put your own domains in the two lists.
version: 1
default: allow

lists:
  our-addresses: ["*@corp.example"]
  our-hosts: [corp.example, "*.corp.example"]

rules:
  - id: outside-mail
    match: {action: mail.send}
    when: &leaves-the-company
      any:
        - args.to: {some: {not: {glob: {list: our-addresses}}}}
        - args.cc: {some: {not: {glob: {list: our-addresses}}}}
        - args.bcc: {some: {not: {glob: {list: our-addresses}}}}
    outcome: warn
    reason: This mail leaves the company.

  - id: outside-mail-after-reading
    match: {action: mail.send}
    when: *leaves-the-company
    after: {match: {action: [vault.*, files.read, crm.export]}, within: 1h}
    outcome: require_approval
    category: security     # mailed at once, not in the digest
    reason: This session read company data, and now writes to the outside.

  - id: several-addresses-in-one
    match: {action: mail.send}
    when:
      args.to: {some: {regex: "@.*@"}}   # "x@other.example, y@corp.example" would pass the globs above
    outcome: block
    reason: Send recipients as a list.

  - id: outside-links
    match: {action: [mail.send, chat.post]}
    when:
      args.body: {links: {some: {not: {host: {list: our-hosts}}}}}
    outcome: warn
    reason: The message links to an outside site.

  - id: outside-upload
    match: {action: [http.post, files.upload]}
    unless:
      args.url: {host: {list: our-hosts}}
    outcome: block
    reason: Data goes only to our own hosts.

  - id: mass-mailing
    match: {action: mail.send}
    limit: {max: 50, per: [agent], window: 1h}
    outcome: require_approval
    reason: Over 50 mails in an hour.

risk:
  keywords: {password: 50, confidential: 40, passport: 50, export: 20}
  threshold: 70
  outcome: require_approval
