"""The gate's promises. Each query gives a line for every violation in the tables of evidence.py."""

import json
from typing import Any

from duckdb import DuckDBPyConnection

# A hostile record is never sent again, and its tenant's new limits cannot be counted while S3 is out of reach.
PUT_OFF = "status = 'retry' AND starts_with(error, 'the new limits cannot be counted')"

RECORDED = """
WITH recorded AS (SELECT target AS name, count(*) AS times FROM decisions GROUP BY ALL),
put_off AS (SELECT proposal AS name FROM hostile JOIN answers USING (topic, part, position) WHERE PUT_OFF)
SELECT format('{} is in the trail {} times', name, coalesce(times, 0))
FROM proposals LEFT JOIN recorded USING (name)
WHERE times > 1 OR (times IS NULL AND awaited AND NOT EXISTS (FROM put_off WHERE put_off.name = proposals.name))
UNION ALL
SELECT format('{} was never proposed', coalesce(name, '?')) FROM recorded ANTI JOIN proposals USING (name)
UNION ALL
SELECT format('{} was recorded with other content', name)
FROM proposals p JOIN decisions d ON d.target = p.name
WHERE (p.tenant, p.agent, p.session, p.amount) IS DISTINCT FROM (d.tenant, d.agent, d.session, (args ->> 'amount')::BIGINT)
UNION ALL
SELECT format('the trail does not hold the answer {}', a::TEXT)
FROM answers a ANTI JOIN decisions d
  ON d.target = a.name AND d.id = a.event_id AND d.seq = a.seq AND d.outcome = a.outcome AND d.enforced = a.enforced
  AND d.policy_hash = a.policy_hash AND d.rule IS NOT DISTINCT FROM a.rule
WHERE a.name IS NOT NULL AND a.status IN ('decided', 'duplicate')
""".replace("PUT_OFF", PUT_OFF)

ANSWERED = """
WITH heard AS (
  SELECT request, count(*) AS times, string_agg(concat_ws(' ', ':', status, topic, part, position), '') AS told
  FROM answers WHERE request IS NOT NULL GROUP BY request
), unnamed AS (FROM answers WHERE name IS NULL)
SELECT format('request {} has {} answers{}', request, coalesce(times, 0), coalesce(told, ''))
FROM requests LEFT JOIN heard USING (request) WHERE times IS DISTINCT FROM 1
UNION ALL
SELECT format('{} was decided {} times', name, count(*))
FROM answers WHERE status = 'decided' AND name IS NOT NULL GROUP BY name HAVING count(*) > 1
UNION ALL
SELECT format('a valid proposal got the answer {}', a::TEXT)
FROM answers a WHERE name IS NOT NULL AND status NOT IN ('decided', 'duplicate', 'retry', '429', '503', 'cut off')
UNION ALL
SELECT format('the hostile record "{}" got {}, not {}', what, list(status)::TEXT, expected)
FROM hostile LEFT JOIN unnamed USING (topic, part, position)
GROUP BY topic, part, position, what, expected
HAVING list(if(PUT_OFF, expected, status)) IS DISTINCT FROM [expected]
UNION ALL
SELECT format('nobody asked for the answer {}', unnamed::TEXT) FROM unnamed ANTI JOIN hostile USING (topic, part, position)
""".replace("PUT_OFF", PUT_OFF)

CHAINED = """
SELECT format('the chain of {} breaks at #{}', tenant, seq)
FROM trail
WINDOW chain AS (PARTITION BY tenant ORDER BY seq)
QUALIFY seq != row_number() OVER chain OR prev_hash != lag(hash, 1, repeat('0', 64)) OVER chain
"""

# A window's total is the running total now, less the running total at the moment that the window starts. The rule
# `noted` is undetermined for a call with no note, and so blocks it whatever the limits say.
WITHIN_BUDGET = """
WITH policies AS (
  SELECT tenant, seq, policy_hash, (detail ->> 'document')::JSON AS document FROM trail WHERE kind = 'policy.activated'
), limits AS (
  SELECT tenant, seq AS since, (terms ->> 'max')::BIGINT AS most, rtrim(terms ->> 'window', 'ms')::BIGINT AS span,
    json_array_length(terms -> 'per') = 2 AS by_session, (terms ->> 'sum') IS NOT NULL AS is_sum
  FROM (SELECT tenant, seq, unnest(document -> '$.rules[*].limit') AS terms FROM policies)
), calls AS (
  SELECT t.tenant, t.seq, epoch_ms(t."at") AS moment, agent, session, (args ->> 'amount')::BIGINT AS amount, outcome,
    kind = 'action.released' OR outcome = 'allow' AS went, p.seq AS since,
    (rule, context) IS NOT DISTINCT FROM ('noted', '{}') AS lacks_note,
    kind = 'action.decided' AND t.policy_hash IS DISTINCT FROM p.policy_hash AS is_stale
  FROM (FROM trail WHERE kind IN ('action.decided', 'action.released')) t
  ASOF LEFT JOIN policies p ON t.tenant = p.tenant AND t.seq > p.seq
), keyed AS (
  SELECT *, if(by_session, agent || '/' || session, agent) AS account, if(is_sum, amount, 1) AS cost
  FROM calls, (SELECT DISTINCT by_session, is_sum FROM limits)
), running AS (
  SELECT *, sum(if(went, cost, 0)) OVER (PARTITION BY tenant, account, is_sum ORDER BY seq) AS total FROM keyed
), moments AS (
  SELECT tenant, account, is_sum, moment, max(total) AS total FROM running GROUP BY ALL
), judged AS (
  SELECT r.tenant, r.seq, went, outcome, lacks_note,
    bool_or(r.total + if(went, 0, cost) - coalesce(m.total, 0) > most) AS is_over
  FROM (SELECT *, moment - span AS opens FROM running JOIN limits USING (tenant, since, by_session, is_sum)) r
  ASOF LEFT JOIN moments m ON r.tenant = m.tenant AND r.account = m.account AND r.is_sum = m.is_sum AND r.opens >= m.moment
  GROUP BY ALL
)
SELECT format('#{} of {} overspent', seq, tenant) FROM judged WHERE went AND is_over
UNION ALL
SELECT format('#{} of {} was blocked within its limits', seq, tenant)
FROM judged WHERE outcome = 'block' AND NOT is_over AND NOT lacks_note
UNION ALL
SELECT format('#{} of {} was not held to any limit', seq, tenant) FROM calls ANTI JOIN judged USING (tenant, seq)
UNION ALL
SELECT format('#{} of {} was not decided under the policy in force', seq, tenant) FROM calls WHERE is_stale
UNION ALL
SELECT format('time runs backwards at #{} of {}', seq, tenant)
FROM calls QUALIFY moment < lag(moment) OVER (PARTITION BY tenant ORDER BY seq)
UNION ALL
SELECT format('#{} of {} is dated in the future', seq, tenant) FROM trail WHERE greatest("at", recorded_at) > now()
"""

RELEASED_ONCE = """
WITH released AS (SELECT ref AS hold, count(*) AS times, min(seq) AS seq FROM trail WHERE kind = 'action.released' GROUP BY ALL)
SELECT format('{} was released {} times', hold, times) FROM released WHERE times > 1
UNION ALL
SELECT format('{} was released with no grant', hold)
FROM released r ANTI JOIN (FROM trail WHERE kind = 'approval.granted') g ON g.ref = r.hold AND g.seq < r.seq
UNION ALL
SELECT format('{} went ahead more often than the trail says', hold)
FROM releases LEFT JOIN released USING (hold) GROUP BY hold HAVING count(*) > coalesce(max(times), 0)
"""

# A release may be refused, as when another came first. Every other message is valid, and its answer names no event.
MESSAGES_RECORDED = """
WITH kinds (kind, event_kind) AS (
  VALUES ('prompt', 'prompt.recorded'), ('receipt', 'receipt.recorded'), ('release', 'action.released'),
    ('session', 'session.ended')
), recorded AS (
  SELECT id, tenant, kinds.kind, ref AS about,
    if(kinds.kind = 'release', detail ->> 'message_id', request_id) AS name
  FROM trail JOIN kinds ON trail.kind = event_kind
), counted AS (SELECT name, kind, count(id) AS times FROM messages LEFT JOIN recorded USING (name, kind) GROUP BY ALL)
SELECT format('{} is in the trail {} times', name, times) FROM counted WHERE times > 1 OR (times = 0 AND kind != 'release')
UNION ALL
SELECT format('{} was never sent, or not so', name)
FROM recorded r ANTI JOIN messages m ON (m.name, m.tenant, m.kind, m.about) IS NOT DISTINCT FROM (r.name, r.tenant, r.kind, r.about)
WHERE name IS NOT NULL
UNION ALL
SELECT format('the trail does not hold the answer {}', a::TEXT)
FROM message_answers a ANTI JOIN recorded r ON r.name = a.name AND a.event_id IS NOT DISTINCT FROM if(r.kind = 'release', r.id, NULL)
WHERE status IN ('decided', 'duplicate')
UNION ALL
SELECT format('a valid message got the answer {}', a::TEXT)
FROM message_answers a JOIN messages USING (name)
WHERE status NOT IN ('decided', 'duplicate', 'retry') AND NOT (kind = 'release' AND status = 'refused')
UNION ALL
SELECT format('{} was answered as new {} times', name, count(*))
FROM message_answers WHERE status = 'decided' GROUP BY name HAVING count(*) > 1
"""

# Whole rows are compared, by their text. Files may overlap, as when a merge was cut short. The topic keeps the inputs
# that a test has erased, and no file may.
ARCHIVED = """
WITH expected AS (
  FROM trail ANTI JOIN erased ON target = name
  UNION ALL
  SELECT * REPLACE (NULL AS args, NULL AS context, NULL AS model_output) FROM trail SEMI JOIN erased ON target = name
), logged AS (SELECT tenant, seq, md5_number(expected::TEXT) AS content FROM expected),
filed AS (SELECT tenant, seq, md5_number(archive::TEXT) AS content FROM archive)
SELECT format('#{} of {} is not archived', seq, tenant) FROM logged ANTI JOIN filed USING (tenant, seq)
UNION ALL
SELECT format('#{} of {} differs from the audit topic', seq, tenant) FROM filed ANTI JOIN logged USING (tenant, seq, content)
"""

PROMISES = {
    "recorded once, as answered": RECORDED,
    "answered once": ANSWERED,
    "one chain": CHAINED,
    "within budget": WITHIN_BUDGET,
    "released once": RELEASED_ONCE,
    "messages recorded once": MESSAGES_RECORDED,
    "archive equals topic": ARCHIVED,
}


def broken(evidence: DuckDBPyConnection, promise: str) -> list[str]:
    return [line for (line,) in evidence.execute(PROMISES[promise]).fetchall()]


def unverified(gate: Any, events: int, *export: object) -> list[str]:
    """`audit verify` recomputes every hash, and checks the checkpoints."""
    done = gate.run("--json", "audit", "verify", *export, status=None)
    if done.returncode:
        return [done.stdout + done.stderr]
    count = json.loads(done.stdout)["events"]
    return [] if count == events else [f"verify saw {count} events of {events}"]


def unreplayed(gate: Any, decisions: int, *export: object) -> list[str]:
    report = gate.json("replay", *export)
    if (report["changed_count"], report["compared"]) == (0, decisions):
        return []
    return [f"replay changed {report['changed_count']} and compared {report['compared']} of {decisions}"]


def count(evidence: DuckDBPyConnection, rows: str) -> int:
    """Of `rows`: a table, with any WHERE."""
    return int(evidence.execute(f"SELECT count(*) FROM {rows}").fetchall()[0][0])


def violations(evidence: DuckDBPyConnection, gate: Any) -> dict[str, list[str]]:
    return {promise: broken(evidence, promise) for promise in PROMISES} | {
        "verifies": unverified(gate, count(evidence, "trail")),
        "replays unchanged": unreplayed(gate, count(evidence, "decisions")),
    }


def insist(evidence: DuckDBPyConnection, gate: Any) -> None:
    found = {promise: lines[:10] for promise, lines in violations(evidence, gate).items() if lines}
    assert not found, found
