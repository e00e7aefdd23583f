
version: 1
default: allow
rules:
  - {id: budget, match: {action: pay}, limit: {sum: args.n, max: 100, per: [agent], window: 3650d}, outcome: block}
  - {id: large, match: {action: pay}, when: {args.n: {gt: 40}}, outcome: require_approval, expires: 3650d}
  - {id: tainted, match: {action: send}, after: {match: {action: read}, within: 3650d}, outcome: warn}
record: {mask: [args.pin]}
