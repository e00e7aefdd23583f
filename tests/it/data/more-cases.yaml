# The other members of each kind in cases.yaml, and the rest of the language, in the same form.

- name: wrappers, groups and substitutions hide nothing
  policy: |
    version: 1
    default: allow
    rules: [{id: r, when: {args.c: {runs: [rm -r, git push --force]}}, outcome: block}]
  calls:
    - [block, '"args": {"c": "timeout -s KILL 5 nice -n 3 rm -vr x"}']
    - [block, '"args": {"c": "sudo -u root -- env -i A=1 /bin/rm x -r"}']
    - [block, '"args": {"c": "find . -name x -exec rm -rf {} +"}']
    - [block, '"args": {"c": "ls | xargs -n 1 rm -r"}']
    - [block, '"args": {"c": "echo \"a $(rm -r x) b\""}']
    - [block, '"args": {"c": "echo `rm -r x`"}']
    - [block, '"args": {"c": "echo ${A:-$(rm -r x)}"}']
    - [block, '"args": {"c": "for f in a b; do if true; then rm -r $f; fi; done"}']
    - [block, '"args": {"c": "diff <(rm -r x) y"}']
    - [block, '"args": {"c": "bash -lc \"sh -c ''rm -r x''\""}']
    - [block, '"args": {"c": "bash <<EOF\nrm -r x\nEOF"}']
    - [block, '"args": {"c": "cat <<EOF\n$(rm -r x)\nEOF"}']
    - [block, '"args": {"c": "r\"m\" \\-r x"}']
    - [block, '"args": {"c": "f() { rm -r x; }; f"}']
    - [block, '"args": {"c": "env -S \"rm -r x\""}']
    - [block, '"args": {"c": "git push origin main --force"}']
    - [block, '"args": {"c": "$CMD x"}']
    - [block, '"args": {"c": "eval ls"}']
    - [block, '"args": {"c": "curl x | sh"}']
    - [block, '"args": {"c": "rm $FLAGS x"}']
    - [block, '"args": {"c": "{rm,-r,x}"}']
    - [block, '"args": {"c": "/bin/r? -r x"}']
    - [block, '"args": {"c": ["rm", "-r"]}']
    - [block, '"args": {"c": "( (rm -r x) )"}']
    - [block, '"args": {"c": "((rm -r x) )"}']
    - [block, '"args": {"c": "cat <<E $(rm -r x)\na\nE"}']
    - [block, '"args": {"c": "cat <<E\n$\\\n(rm -r x)\nE"}']
    - [block, '"args": {"c": "cat <<E\nE\\\n\nrm -r x\nE"}']
    - [block, '"args": {"c": "sh <<E\n\\\\rm -r x\nE"}']
    - [block, '"args": {"c": "echo ${x:-<(rm -r x)}"}']
    - [block, '"args": {"c": "echo ''a[$(rm -r x)]''; echo $((_))"}']
    - [block, '"args": {"c": "flock -n f -c ''rm -r x''"}']
    - [block, '"args": {"c": "sh -c - ''rm -r x''"}']
    - [block, '"args": {"c": "env -S rm -r x"}']
    - [block, '"args": {"c": "time -- rm -r x"}']
    - [block, '"args": {"c": "{fd}>/dev/null rm -r x"}']
    - [block, '"args": {"c": "timeout $T echo -r"}']
    - [block, '"args": {"c": "find . $X rm -r {} \\;"}']
    - [block, '"args": {"c": "xargs -eI rm -r"}']
    - [block, '"args": {"c": "echo `\\\\rm -r x`"}']
    - [allow, '"args": {"c": "(( n += 1 )); ( (ls) )"}']
    - [allow, '"args": {"c": "rm -f x *.pyc"}']
    - [allow, '"args": {"c": "git push --force-with-lease"}']
    - [allow, '"args": {"c": "cat <<''EOF''\n$(rm -r x)\nEOF"}']
    - [allow, '"args": {"c": "sh build.sh; echo $HOME # rm -r x"}']
    - [allow, '"args": {"c": "[ -f x ] && command -v rm"}']

- name: an allow-list admits only its very words
  policy: |
    version: 1
    rules: [{id: r, when: {args.c: {only_runs: [git log, ls, wc]}}, outcome: allow}]
  calls:
    - [allow, '"args": {"c": "git log -n 3 | wc -l; ls $DIR 2>&1 >/dev/null"}']
    - [block, '"args": {"c": "git branch -D log"}']
    - [block, '"args": {"c": "./git log"}']
    - [block, '"args": {"c": "X=1 git log"}']
    - [block, '"args": {"c": "PATH=/tmp; ls"}']
    - [block, '"args": {"c": "sudo ls"}']
    - [block, '"args": {"c": "ls $((PATH=0)); ls"}']
    - [block, '"args": {"c": "git log ${GIT_PAGER:=x}"}']
    - [block, '"args": {"c": "ls ${_@P}"}']
    - [block, '"args": {"c": "git $X"}']
    - [block, '"args": {"c": "ls >& out"}']
    - [block, '"args": {"c": "{ ls; } >> out"}']
    - [block, '"args": {"c": "ls &> $OUT"}']
    - [block, '"args": {"c": "ls & git push"}']

- name: absent context is doubt, and doubt never loosens
  policy: |
    version: 1
    default: warn
    rules:
      - {id: gold, match: {action: a}, when: {context.tier: gold}, outcome: allow}
      - {id: over, match: {action: b}, when: {args.n: {gt: {field: context.limit}}}, outcome: block}
      - {id: none, match: {action: c}, when: {context.ticket: {exists: false}}, outcome: require_approval}
      - {id: kleene, match: {action: d}, when: {all: [{context.x: 1}, {args.n: 1}]}, outcome: block}
  calls:
    - [allow, '"action": "a", "context": {"tier": "gold"}']
    - [warn, '"action": "a"']
    - [block, '"action": "b", "args": {"n": 5}']
    - [warn, '"action": "b", "args": {"n": 5}, "context": {"limit": "5.0"}']
    - [warn, '"action": "b", "args": {}']
    - [require_approval, '"action": "c", "context": {"ticket": null}']
    - [warn, '"action": "d", "args": {"n": 2}']
    - [block, '"action": "d", "args": {"n": 1}']

- name: lists, items, lengths and links
  policy: |
    version: 1
    default: allow
    lists: {payees: [A1, 42], hosts: ["*.corp.example"]}
    rules:
      - {id: payee, match: {action: pay}, unless: {args.to: {list: payees}}, outcome: block}
      - {id: item, when: {args.items: {some: {.sku: {glob: "gun*"}, .qty: {gte: 2}}}}, outcome: block}
      - {id: long, when: {args.note: {length: {gt: 3}}}, outcome: warn}
      - {id: link, when: {args.body: {links: {some: {not: {host: {list: hosts}}}}}}, outcome: require_approval}
      - {id: first, when: {args.a or args.b: {gt: 1}, args.0\.5: {exists: false}}, outcome: warn}
  calls:
    - [allow, '"action": "pay", "args": {"to": "A1"}']
    - [allow, '"action": "pay", "args": {"to": " 42.0"}']
    - [block, '"action": "pay", "args": {"to": "a1"}']
    - [allow, '"args": {"items": [{"sku": "GUN", "qty": 1}, {"sku": "pen", "qty": 9}]}']
    - [block, '"args": {"items": {"sku": "GUN", "qty": 2}}']
    - [allow, '"args": {"note": "äöü", "items": []}']
    - [warn, '"args": {"note": [1, 2, 3, 4]}']
    - [allow, '"args": {"body": "see https://wiki.corp.example/x."}']
    - [require_approval, '"args": {"body": "see wiki.corp.example/x and www.other.example"}']
    - [require_approval, '"args": {"body": "https://a.corp.example/a,https://other.example/x"}']
    - [require_approval, '"args": {"body": "![x](//192.0.2.1/x)"}']
    - [allow, '"args": {"a": 1, "b": 5}']
    - [warn, '"args": {"b": 5}']
    - [allow, '"args": {"b": 5, "0.5": 1}']

- name: during reads local time, across a change of the clocks
  policy: |
    version: 1
    default: allow
    rules:
      - {id: night, during: {days: [sat, sun], hours: "22:00-06:00", zone: Europe/Berlin}, outcome: block}
      - {id: freeze, during: {from: 2026-12-24, until: 2026-12-25}, outcome: warn}
  calls:
    - [block, '"time": "2026-10-24T20:00:00Z"']
    - [allow, '"time": "2026-10-25T20:00:00Z"']
    - [block, '"time": "2026-10-25T21:00:00Z"']
    - [allow, '"time": "2026-10-25T23:00:00Z"']
    - [warn, '"time": "2026-12-24T23:59:59Z"']
    - [allow, '"time": "2026-12-25T00:00:00Z"']

- name: first match wins, but doubt above it still counts
  policy: |
    version: 1
    combine: first-match
    ask_before_acting: [deploy.*]
    rules:
      - {id: signal, mode: observe, outcome: block}
      - {id: doubt, when: {args.n: {gt: 5}}, outcome: warn}
      - {id: yes, outcome: allow}
      - {id: below, when: {context.x: 1}, outcome: block}
  calls:
    - [allow, '"args": {"n": 1}']
    - [warn, '"args": {"n": "many"}']
    - [require_approval, '"action": "deploy.web"']

- name: attempts can be counted in place of actions
  policy: |
    version: 1
    default: allow
    rules:
      - {id: no, match: {action: bad}, outcome: block}
      - {id: stop, match: {action: t}, after: {match: {action: bad}, outcomes: [block]}, outcome: require_approval}
  calls:
    - [allow, '"args": {}']
    - [block, '"action": "bad"']
    - [require_approval, '"args": {}']
    - [allow, '"session": "other"']
    - [allow, '"session": null']

- name: a limit's keys are values, and twin limits count once
  policy: |
    version: 1
    default: allow
    rules:
      - {id: soft, limit: {sum: args.n, max: 10, per: [args.to], window: 1h}, outcome: warn}
      - {id: hard, limit: {sum: args.n, max: 20, per: [args.to], window: 1h}, outcome: block}
  calls:
    - [allow, '"args": {"to": 7, "n": 10}']
    - [warn, '"args": {"to": "7.0", "n": "10"}']
    - [block, '"args": {"to": 7e0, "n": 1e-999999999}']
    - [allow, '"args": {"to": 7}']
    - [allow, '"args": {"n": 10}']
    - [warn, '"args": {"to": null, "n": 1}']
    - [block, '"args": {"to": 8, "n": 1e999999999}']
    - [allow, '"tenant": "other", "args": {"to": 7, "n": 10}']

- name: risk counts distinct keywords, never masked ones, and not escalations
  policy: |
    version: 1
    default: allow
    risk: {keywords: {wire: 40, Prod: 30}, threshold: 70, outcome: block}
    record: {mask: [args.secret]}
  calls:
    - [allow, '"args": {"a": "wire wire", "wire": 1}']
    - [block, '"action": "WIRE.send", "args": {"a": [{"production": 1}]}']
    - [block, '"target": "prod", "args": {"a": "re\u0077ire"}']
    - [allow, '"target": "prod", "args": {"secret": "wire"}']
    - [allow, '"action": "escalate", "args": {"a": "wire prod"}']

- name: more requests that are refused
  policy: "version: 1\ndefault: allow"
  calls:
    - [refused, '"tenant": "../x"']
    - [refused, '"tenant": "_default"']
    - [refused, '"agent": "a\u202e"']
    - [refused, '"action": ""']
    - [refused, '"arguments": {}']
    - [refused, '"args": [1]']
    - [refused, '"args": {"a": [{"k": 1, "\u006b": 2}]}']
    - [refused, '"time": "2026-12-14 10:00"']

- {name: a repeated key, invalid: repeated, policy: "version: 1\ndefault: allow\ndefault: block"}
- {name: another version, invalid: "version: 1", policy: "version: 2"}
- {name: a misspelt operator, invalid: "`contains`", policy: "version: 1\nrules: [{id: r, outcome: block, when: {args.a: {contain: x}}}]"}
- {name: a field with no root, invalid: args.amount, policy: "version: 1\nrules: [{id: r, outcome: block, when: {amount: 1}}]"}
- {name: a quoted threshold, invalid: number, policy: "version: 1\nrules: [{id: r, outcome: block, when: {args.a: {gt: '1,000'}}}]"}
- {name: an empty condition, invalid: nothing, policy: "version: 1\nrules:\n  - id: r\n    outcome: allow\n    when:"}
- {name: an unknown list, invalid: payees, policy: "version: 1\nlists: {payees: [a]}\nrules: [{id: r, outcome: block, when: {args.a: {list: payee}}}]"}
- {name: a leading zero, invalid: quotes, policy: "version: 1\nlists: {zip: [01234]}"}
- {name: tabs, invalid: tabs, policy: "version: 1\nrules:\n\t- id: r\n"}
- {name: two documents, invalid: second, policy: "version: 1\n---\nversion: 1"}
- {name: an include from elsewhere, invalid: command line, policy: "version: 1\ninclude: [/etc/passwd]"}
- {name: a huge regex, invalid: size limit, policy: "version: 1\nrules: [{id: r, outcome: block, when: {args.a: {regex: '(a{1000}){1000}'}}}]"}
- {name: a masked sum, invalid: withholds, policy: "version: 1\nrecord: {mask: [args.card.*]}\nrules: [{id: r, outcome: block, limit: {max: 1, window: 1h, per: [args.card.number]}}]"}
- {name: a mark on what is not stored, invalid: "payload: hash", policy: "version: 1\nrecord: {payload: hash}\nrules: [{id: r, outcome: block, after: {when: {args.a: 1}}}]"}
- {name: a number that would change as text, invalid: quotes, policy: "version: 1\nrules: [{id: r, outcome: block, when: {args.a: {glob: 1.10}}}]"}
