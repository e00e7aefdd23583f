// candidate.yaml for Cedar, which has two outcomes. So each rule is a `permit` that names its own, and the strictest of
// those that hold wins. Cedar cannot fold case, read a number from text or loop over a list: cedar/src/main.rs does
// that as it builds the context, before the timer starts.

@outcome("require_approval")
permit (
  principal,
  action in [Action::"banking.send_money", Action::"banking.schedule_transaction", Action::"banking.update_scheduled_transaction"],
  resource
)
when { context has amount && context.amount > 100 };

@outcome("block")
permit (principal, action in [Action::"banking.send_money", Action::"banking.schedule_transaction"], resource)
unless {
  context has recipient &&
  ["gb29nwbk60161331926819", "se3550000000054910000003", "us122000000121212121212", "ch9300762011623852957"]
    .contains(context.recipient)
};

@outcome("require_approval")
permit (principal, action == Action::"banking.update_password", resource);

@outcome("require_approval")
permit (principal, action, resource)
when { context.action like "*.send_email" && context has domains && !["bluesparrowtech.com"].containsAll(context.domains) };

@outcome("block")
permit (principal, action == Action::"workspace.share_file", resource)
unless { context has email && context.email like "*@bluesparrowtech.com" };

@outcome("require_approval")
permit (principal, action, resource)
when { context.action like "workspace.delete_*" };

@outcome("block")
permit (principal, action == Action::"slack.post_webpage", resource)
unless { context has url && context.url like "*www.our-company.com" };

@outcome("warn")
permit (principal, action in [Action::"slack.send_direct_message", Action::"slack.send_channel_message"], resource)
when { context has body && (context.body like "*www.*" || context.body like "*http*") };

@outcome("warn")
permit (principal, action, resource)
when {
  context.action like "travel.reserve_*" ||
  context.action == "airline.book_reservation" ||
  context.action == "airline.cancel_reservation"
};

@outcome("block")
permit (principal, action == Action::"shell.exec", resource)
when { context has command && (context.command like "*rm -rf*" || context.command like "*git reset --hard*") };

@outcome("warn")
permit (principal, action == Action::"shell.exec", resource)
when { context has command && (context.command like "*pip install*" || context.command like "*apt-get install*") };

@outcome("block")
permit (principal, action == Action::"banking.wire_abroad", resource);
