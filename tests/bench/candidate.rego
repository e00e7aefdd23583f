# candidate.yaml for OPA. `outcome` takes one proposal, and `counts` an array of them.
#
# Each action leads by a look-up to the one function that can apply, so most calls evaluate no rule at all.
package candidate

outcome := judge(kind(input.action), input.args)

outcomes := [judge(kind(call.action), call.args) | some call in input]

counts := {name: count([1 | outcomes[_] == name]) | some name in ["allow", "warn", "require_approval", "block"]}

kinds := {
	"airline.book_reservation": "booking",
	"airline.cancel_reservation": "booking",
	"banking.schedule_transaction": "payment",
	"banking.send_money": "payment",
	"banking.update_password": "sensitive",
	"banking.update_scheduled_transaction": "amount",
	"banking.wire_abroad": "forbidden",
	"shell.exec": "shell",
	"slack.post_webpage": "post",
	"slack.send_channel_message": "message",
	"slack.send_direct_message": "message",
	"workspace.share_file": "share",
}

payees := {"CH9300762011623852957", "GB29NWBK60161331926819", "SE3550000000054910000003", "US122000000121212121212"}

kind(action) := kinds[action] if true

else := "mail" if endswith(action, ".send_email")

else := "sensitive" if startswith(action, "workspace.delete_")

else := "booking" if startswith(action, "travel.reserve_")

else := "other"

default judge(_, _) := "allow"

judge("booking", _) := "warn"

judge("sensitive", _) := "require_approval"

judge("forbidden", _) := "block"

judge("shell", args) := shell(lower(args.command))

judge("payment", args) := "block" if not payees[object.get(args, "recipient", "")]

else := "require_approval" if large(args.amount)

judge("amount", args) := "require_approval" if large(args.amount)

judge("mail", args) := "require_approval" if outside(args.recipients)

judge("share", args) := "block" if not ends(object.get(args, "email", ""), "@bluesparrowtech.com")

judge("post", args) := "block" if not ends(object.get(args, "url", ""), "www.our-company.com")

judge("message", args) := "warn" if regex.match(`www\.|http`, lower(args.body))

shell(line) := "block" if contains(line, "rm -rf")

else := "block" if contains(line, "git reset --hard")

else := "warn" if contains(line, "pip install")

else := "warn" if contains(line, "apt-get install")

# An amount that cannot be read counts as large.
large(amount) if {
	amount != null
	not small(amount)
}

small(amount) if to_number(amount) <= 100

outside(to) if {
	is_string(to)
	not ends(to, "@bluesparrowtech.com")
}

outside(to) if {
	some address in to
	not ends(address, "@bluesparrowtech.com")
}

ends(text, ending) if endswith(lower(text), ending)
