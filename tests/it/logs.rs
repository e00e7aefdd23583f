//! One suite for both logs.

use crate::support::{Site, person, policy, proposal};
use precedent::{
    domain::{
        Tenant,
        decision::Cause,
        event::{Event, Row},
        message::{Intent, Status, Submission},
        proposal::ParseOptions,
        submission,
        time::{Span, Time},
    },
    jobs::{
        Settings, Stores,
        decide::{approvals::Approvals, gate::Gate, receipts::Body},
        integrity::{
            erase,
            verify::{self, Anchors},
        },
        pipeline::archiver::{Archiver, merge::merge},
        policies::Policies,
        query::{approvals::Approval, explain, receipts, selection::Selection},
    },
    storage::now,
};

crate::on_both_logs!(
    no_history_passes_a_record_that_must_be_sent_again,
    a_retry_gets_the_first_answer,
    tenants_follow_the_default_until_they_have_their_own,
    a_policy_change_keeps_what_was_spent_and_seeds_what_is_new,
    a_stale_finding_is_made_again,
    simultaneous_calls_share_one_budget,
    an_approval_is_used_once,
    a_release_meets_the_policy_now_in_force,
    a_standing_grant_covers_like_actions,
    erasure_keeps_the_chain_and_the_budget,
    readers_see_one_trail,
    state_is_rebuilt_from_the_archive,
);

fn budget(id: &str, max: u32, window: &str) -> String {
    format!(
        "version: 1\ndefault: allow\nrules: [{{id: {id}, limit: {{sum: args.n, max: {max}, window: {window}}}, outcome: block}}]"
    )
}

fn spend(amount: u32) -> String {
    format!(r#""args": {{"n": {amount}}}"#)
}

fn kinds(site: &Site) -> Vec<String> {
    site.events().into_iter().filter(|event| !event.tenant.is_defaults()).map(|event| event.kind).collect()
}

fn verified(site: &Site) -> u64 {
    let verification = verify::trail(&site.stores.trail().unwrap(), None, &Anchors::default(), &()).unwrap();
    assert!(verification.intact, "{:?}", verification.breaks);
    verification.events
}

fn approval(site: &Site, held: &Event) -> Approval {
    Approval::find(&site.stores.trail().unwrap(), None, &held.id).unwrap()
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: precedent::domain::Result<T>, why: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(why), "{error}");
}

fn a_retry_gets_the_first_answer(site: &Site) {
    site.apply(None, &budget("b", 10, "1h"));
    let first = site.answer(r#""id": "1", "args": {"n": 10, "k": 1}"#);
    // The new policy masks, so the retry's hash is sealed and the first one's is not.
    site.apply(None, "version: 1\nrecord: {mask: [args.k]}");
    let again = site.answer(r#""id": "1", "args": {"k": 1, "n": 10}"#);
    assert_eq!((again.status, again.decision), (Status::Duplicate, first.decision));
    let other = site.answer(r#""id": "1", "args": {"n": 10, "k": 2}"#);
    assert_eq!((other.status, other.decision), (Status::Conflict, None));
    assert_eq!(kinds(site), ["policy.activated", "action.decided"]);
    refused(
        Gate::new(&site.stores).admit(br#"{"agent": "a", "action": "t", "extra": 1}"#, &ParseOptions::default()),
        "unknown field",
    );
    assert_eq!(kinds(site)[2..], ["policy.activated", "request.refused"]);
}

fn tenants_follow_the_default_until_they_have_their_own(site: &Site) {
    let all = || ["a", "b", "42"].map(|tenant| site.outcome(&format!(r#""tenant": "{tenant}""#)));
    assert_eq!(all(), ["block"; 3]);
    site.apply(Some("b"), "version: 1\ndefault: warn");
    site.apply(None, "version: 1\ndefault: allow");
    assert_eq!(all(), ["allow", "warn", "allow"]);
    Policies::new(&site.stores).inherit(&"b".parse().unwrap(), &person("owner", &[]), false).unwrap();
    assert_eq!(all(), ["allow"; 3]);
    let strict = Stores::open(Settings { refuse_unknown_tenants: true, ..site.stores.settings.clone() }).unwrap();
    refused(Gate::new(&strict).decide(proposal(r#""tenant": "aa""#)), "unknown");
    assert!(Gate::new(&strict).decide(proposal(r#""tenant": "a""#)).is_ok());
    assert_eq!(site.replay(&Selection::default(), None).changed_count, 0);
}

fn a_policy_change_keeps_what_was_spent_and_seeds_what_is_new(site: &Site) {
    site.apply(None, "version: 1\ndefault: allow");
    site.decide(&spend(40));
    Archiver::new(&site.stores).archive_all(&()).unwrap();
    site.decide(&spend(30));
    site.apply(None, &budget("new", 100, "1h"));
    assert_eq!([31, 20].map(|amount| site.outcome(&spend(amount))), ["block", "allow"]);
    site.apply(Some("default"), &budget("renamed", 95, "1h"));
    assert_eq!([6, 5].map(|amount| site.outcome(&spend(amount))), ["block", "allow"]);
    site.apply(Some("default"), &budget("renamed", 96, "2h"));
    assert_eq!([2, 1].map(|amount| site.outcome(&spend(amount))), ["block", "allow"]);
}

fn a_stale_finding_is_made_again(site: &Site) {
    let stale = |members: &str| {
        let old = policy("version: 1\ndefault: allow\nrecord: {mask: [args.old]}");
        Gate::new(&site.stores)
            .submit_one(submission::prepare(
                &old,
                proposal(members),
                &Gate::new(&site.stores).request_key().unwrap(),
                now(),
            ))
            .unwrap()
    };
    site.apply(None, "version: 1\ndefault: warn\nrecord: {mask: [args.new]}\nrules: [{id: r, match: {action: x}, when: {args.old: 1}, outcome: block}]");
    let event = stale(r#""args": {"old": 1, "new": 2, "kept": 3}"#).into_event().unwrap();
    assert_eq!(
        (event.outcome.unwrap().name(), event.args.as_deref()),
        ("warn", Some(r#"{"old":"[masked]","new":"[masked]","kept":3}"#))
    );
    assert_eq!(stale(r#""action": "x", "args": {"old": 1}"#).status, Status::Retry);
    assert_eq!(verified(site), 3);
}

fn simultaneous_calls_share_one_budget(site: &Site) {
    site.apply(None, &budget("cap", 100, "1h"));
    let allowed = std::thread::scope(|scope| {
        let calls: Vec<_> = (0..50).map(|_| scope.spawn(|| site.outcome(&spend(30)))).collect();
        calls.into_iter().map(|call| call.join().unwrap()).filter(|outcome| *outcome == "allow").count()
    });
    assert_eq!((allowed, verified(site)), (3, 52));
}

const HOLD: &str = "version: 1\ndefault: allow\nrules: [{id: hold, when: {args.n: {gt: 10}}, outcome: require_approval, approvers: [finance, cfo], quorum: 2}";

fn an_approval_is_used_once(site: &Site) {
    // Its own hold must not count against an action at its release.
    site.apply(None, &format!("{HOLD}, {{id: once, limit: {{max: 1, per: [args.n], window: 1h, outcomes: [require_approval]}}, outcome: block}}]"));
    let (stores, call) = (&site.stores, r#""id": "1", "on_behalf_of": "clerk", "args": {"n": 50}"#);
    let held = site.decide(call);
    assert_eq!(site.answer(call).status, Status::Duplicate);
    // This view predates every vote, so it is the chainer that must refuse.
    let unvoted = approval(site, &held);
    refused(Approvals::new(stores).review(&unvoted, &person("Clerk", &["finance"]), true, None), "own request");
    refused(
        Approvals::new(stores).review(&unvoted, &person("intern", &["sales"]), true, None),
        "not among the approvers",
    );
    Approvals::new(stores).review(&unvoted, &person("cfo", &[]), true, Some("fine")).unwrap();
    refused(Approvals::new(stores).review(&unvoted, &person("CFO", &[]), true, None), "different people");
    refused(Approvals::new(stores).release(&approval(site, &held), &proposal(call)), "1 of the 2");
    Approvals::new(stores).review(&unvoted, &person("controller", &["finance"]), true, None).unwrap();
    let approved = approval(site, &held);
    refused(Approvals::new(stores).release(&approved, &proposal(&call.replace("50", "51"))), "not the proposal");
    let released = std::thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(|| Approvals::new(stores).release(&approved, &proposal(call))))
            .map(|release| release.join().unwrap().is_ok())
    });
    assert_eq!(released.iter().filter(|passed| **passed).count(), 1);
    assert_eq!(kinds(site)[1..], ["action.decided", "approval.granted", "approval.granted", "action.released"]);

    let denied = site.decide(&spend(60));
    Approvals::new(stores).review(&approval(site, &denied), &person("cfo", &[]), false, None).unwrap();
    refused(Approvals::new(stores).release(&approval(site, &denied), &proposal(&spend(60))), "denied");
    let stray = Gate::new(stores).receipt(&denied, "ok", Body::Text("done".to_owned())).unwrap();
    let found = receipts::mismatches(&stores.trail().unwrap(), &Selection::default()).unwrap();
    assert_eq!(
        (found.unreceipted, found.unexpected),
        (vec![(held.tenant.clone(), held.seq)], vec![(held.tenant, stray.seq)])
    );
}

fn a_release_meets_the_policy_now_in_force(site: &Site) {
    let with_cap = |max: u32| {
        format!(
            "{}, {{id: cap, limit: {{sum: args.n, max: {max}, window: 1h}}, outcome: block}}]",
            HOLD.replace("quorum: 2", "quorum: 1")
        )
    };
    site.apply(None, &with_cap(100));
    let held = [60, 70].map(|amount| site.decide(&spend(amount)));
    held.iter().for_each(|held| {
        drop(Approvals::new(&site.stores).review(&approval(site, held), &person("cfo", &[]), true, None).unwrap())
    });
    Approvals::new(&site.stores).release(&approval(site, &held[0]), &proposal(&spend(60))).unwrap();
    refused(Approvals::new(&site.stores).release(&approval(site, &held[1]), &proposal(&spend(70))), "`cap`");
    site.apply(None, &with_cap(130));
    Approvals::new(&site.stores).release(&approval(site, &held[1]), &proposal(&spend(70))).unwrap();
    let blocked = site.decide(&spend(1));
    let explanation = explain::explain(&site.stores.trail().unwrap(), blocked, None).unwrap();
    let check = &explanation.recorded.as_ref().unwrap().rules[1].checks[0];
    assert_eq!((explanation.agrees, &*check.value, check.earlier.len()), (Some(true), "130 earlier + 1 now = 131", 2));

    // Allowed at once, each counts then and not again at its release; blocked, it never counts.
    assert_eq!(
        site.replay(&Selection::default(), Some(&budget("cap", 131, "1h"))).after.values().copied().collect::<Vec<_>>(),
        [3, 0, 0, 0]
    );
    assert_eq!(
        site.replay(&Selection::default(), Some(&budget("cap", 61, "1h"))).after.values().copied().collect::<Vec<_>>(),
        [2, 0, 0, 1]
    );

    site.apply(None, &format!("{}, expires: 1ms}}]", HOLD.trim_end_matches('}')));
    let lapsed = site.decide(&spend(20));
    std::thread::sleep(std::time::Duration::from_millis(5));
    refused(Approvals::new(&site.stores).review(&approval(site, &lapsed), &person("cfo", &[]), true, None), "expired");
    assert_eq!(
        [(); 2].map(|()| Approvals::new(&site.stores).notice_expiries(&site.stores.trail().unwrap()).unwrap()),
        [1, 0]
    );
}

fn a_standing_grant_covers_like_actions(site: &Site) {
    site.apply(Some("default"), &format!("{HOLD}]"));
    let scope = [("action".to_owned(), "pay.*".to_owned())].into();
    let grant = |user: &str| {
        Approvals::new(&site.stores)
            .grant_standing(&Tenant::default(), &scope, Span(60_000), &person(user, &["finance"]), None)
            .unwrap()
    };
    let goes =
        |members: &str| site.answer(&format!(r#"{members}, "args": {{"n": 50}}"#)).decision.unwrap().goes_ahead();
    let first = grant("controller");
    grant("controller");
    assert!(!goes(r#""action": "pay.x""#), "one person is no quorum");
    let second = grant("treasurer");
    assert_eq!(
        [r#""id": "1", "action": "pay.x""#, r#""id": "1", "action": "pay.x""#, r#""action": "mail""#].map(goes),
        [true, true, false]
    );
    let release = site.events().into_iter().find(|event| event.kind == "action.released").unwrap();
    assert_eq!(Row::detail(&release).get("grants").unwrap().0, format!(r#"["{}","{}"]"#, first.id, second.id));
    Approvals::new(&site.stores).withdraw(&second, &person("treasurer", &[]), None).unwrap();
    assert!(!goes(r#""action": "pay.x""#));
}

fn erasure_keeps_the_chain_and_the_budget(site: &Site) {
    site.apply(None, &budget("cap", 100, "1h"));
    let erased = site.decide(r#""session": "gone", "args": {"n": 90}"#);
    Archiver::new(&site.stores).archive_all(&()).unwrap();
    Gate::new(&site.stores).receipt(&erased, "ok", Body::Text("private".to_owned())).unwrap();
    let selection = Selection { session: Some("gone".to_owned()), ..Selection::default() };
    let plan = erase::plan(&site.stores.trail().unwrap(), &selection, None, false).unwrap();
    erase::record(&site.stores, &plan, "asked for", &person("dpo", &[])).unwrap();
    assert_eq!([11, 200].map(|amount| site.outcome(&spend(amount))), ["block", "block"]);
    // Hidden while the erasure is only recorded, and gone once it is carried out.
    for _ in 0..2 {
        assert!(site.events().iter().all(|event| event.session.as_deref() != Some("gone") || event.args.is_none()));
        let report = site.replay(&Selection::default(), None);
        assert_eq!(
            (report.compared, report.changed_count, report.not_replayed.reasons[&Cause::Erased], verified(site)),
            (1, 0, 2, 7)
        );
        Archiver::new(&site.stores).archive_all(&()).unwrap();
    }
    let archive = &site.stores.archive;
    assert_eq!(archive.open(&archive.files(&erased.tenant).unwrap()[0]).unwrap().events().unwrap()[1].args, None);
}

fn readers_see_one_trail(site: &Site) {
    site.apply(None, "version: 1\ndefault: allow");
    for round in 0..5 {
        site.decide(&spend(round));
        if round < 4 {
            Archiver::new(&site.stores).archive_all(&()).unwrap();
        }
    }
    let (events, archive, tenant) = (site.events(), &site.stores.archive, Tenant::default());
    let files = archive.files(&tenant).unwrap();
    let second = archive.store.get(&files[1].object.name).unwrap().unwrap();
    archive.store.delete(&files[1].object.name).unwrap();
    let broken = verify::trail(&site.stores.trail().unwrap(), None, &Anchors::default(), &()).unwrap().breaks;
    assert_eq!(broken.iter().map(|fault| fault.seq).collect::<Vec<_>>(), [3]);
    refused(site.stores.trail().unwrap().event(&tenant, 3), "missing");
    archive.store.put(&files[1].object.name, second.clone()).unwrap();
    assert!(merge(archive, &tenant, 0, 2).unwrap() >= 2);
    // As a merge that was cut short would leave it.
    archive.store.put(&files[1].object.name, second).unwrap();
    assert_eq!((site.events(), verified(site)), (events, 7));
}

fn state_is_rebuilt_from_the_archive(site: &Site) {
    site.apply(None, &budget("cap", 100, "1h"));
    let first = site.answer(r#""id": "1", "args": {"n": 90}"#);
    Archiver::new(&site.stores).archive_all(&()).unwrap();
    // A new log of the same kind over the same archive.
    let fresh = Site::new(if site.stores.settings.kafka.is_some() {
        crate::support::On::Kafka
    } else {
        crate::support::On::Embedded
    });
    let stores = Stores::open(Settings {
        archive: Some(site.stores.archive.store.url.clone()),
        ..fresh.stores.settings.clone()
    })
    .unwrap();
    let fresh = Site { stores, ..fresh };
    assert_eq!(fresh.answer(r#""id": "1", "args": {"n": 90}"#).decision, first.decision);
    assert_eq!([11, 10].map(|amount| fresh.outcome(&spend(amount))), ["block", "allow"]);
    assert_eq!(verified(&fresh), 5);
}

/// A record that must be sent again could never be loaded once a later one had moved the clock.
fn no_history_passes_a_record_that_must_be_sent_again(site: &Site) {
    site.apply(None, "version: 1\ndefault: allow\nrecord: {mask: [args.pin]}");
    let (masking, key) =
        (Gate::new(&site.stores).policy(&Default::default()).unwrap(), Gate::new(&site.stores).request_key().unwrap());
    site.apply(None, "version: 1\ndefault: allow\nrules: [{id: pin, when: {args.pin: 1}, outcome: block}]");
    let history = |(members, at): (&str, i64)| {
        let prepared = submission::prepare(&masking, proposal(members), &key, Time(1_797_206_400_000 + at));
        Submission { intent: Intent::Ingest, ..prepared }
    };
    let batch = [("", 0), (r#""args": {"pin": 1}"#, 1), ("", 2)].map(history);
    let statuses = |batch: &[Submission]| {
        Gate::new(&site.stores).submit(batch.into()).unwrap().iter().map(|answer| answer.status).collect::<Vec<_>>()
    };
    assert_eq!(statuses(&batch), [Status::Decided, Status::Retry, Status::Retry]);
    assert_eq!(statuses(&[history(("", 1))]), [Status::Decided]);
}
