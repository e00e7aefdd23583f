// @ts-check
// The approver's inbox. It is live, and no card ever moves: new holds join at the end, and closed ones stay, marked so.
import { changed, pick } from "../address.js";
import { get, may, post, tenantNames } from "../api.js";
import { confirmThen } from "../parts/dialog.js";
import { fill, h } from "../parts/dom.js";
import { filterForm, pagePosition, pager, tenantField, textField } from "../parts/forms.js";
import { HoldCard } from "../parts/hold.js";
import { card, empty, heading, notice, table } from "../parts/layout.js";
import { counted, excerpt, link, number, time } from "../parts/values.js";
import { pollNow } from "../polling.js";

/** Past this many cards, the oldest closed ones make room. */
const CARDS_MAX = 100;

/** @param {import("../address.js").Route} route */
export async function approvalsScreen({ query, signal }) {
  const read = () => get("/v1/inbox", pick(query, ["tenant", "show", "agent", "action", "rule", "cursor"]));
  const isClosed = query.show === "closed";
  const isSelectable = may("write:approvals") && !isClosed;
  /** @type {Map<string, HoldCard>} */
  const cards = new Map();
  const [tabs, list, below, selection] = [h("div.tabs"), h("div.holds"), h("div"), h("div.selection")];
  const showSelection = () => fill(selection, isSelectable && selectionBar([...cards.values()], showSelection));
  list.addEventListener("change", (/** @type {any} */ event) => event.target.type === "checkbox" && showSelection());

  /** @param {any} page */
  async function show(page) {
    const listed = new Set(page.approvals.map((/** @type {any} */ hold) => hold.id));
    for (const hold of page.approvals) {
      const shown = cards.get(hold.id) ?? new HoldCard(hold, isSelectable);
      shown.update(hold);
      if (!cards.has(hold.id)) list.append(shown.element);
      cards.set(hold.id, shown);
    }
    for (const [id, shown] of cards) {
      if (!listed.has(id) && shown.isOpen) await shown.refresh();
      if (!listed.has(id) && cards.size > CARDS_MAX && cards.delete(id)) shown.element.remove();
    }
    fill(tabs, tabLinks(page.counts, query.show));
    fill(
      below,
      page.damaged.length > 0 &&
        notice("bad", `The holds of ${page.damaged.join(", ")} are missing here, since that record is damaged.`),
      !page.approvals.length &&
        card(
          null,
          empty(
            isClosed
              ? "No such hold has closed in the last week."
              : "Nothing is waiting here. New holds appear as they come.",
          ),
        ),
      pager(pagePosition(page.skipped, page.approvals.length, page.matching), query.cursor, page.next_cursor),
      page.standing_grants.length > 0 &&
        card(
          "Standing grants",
          table(["Covers", "Tenant", "By", "Until (UTC)", "Change"], page.standing_grants.map(grantCells)),
        ),
    );
    if (!selection.contains(document.activeElement)) showSelection();
  }

  const [first, tenants] = await Promise.all([read(), tenantNames()]);
  await show(first);
  let shownRevision = query.tenant ? null : first.counts.revision;
  let isReading = false;
  const follow = async (/** @type {any} */ { detail: { holds } }) => {
    if (!holds || holds.revision === shownRevision || isReading) return;
    isReading = true;
    // After a failure the revision stays as it was, so the next overview tries again.
    await read()
      .then(show)
      .then(
        () => (shownRevision = holds.revision),
        () => null,
      );
    isReading = false;
  };
  addEventListener("overview", follow, { signal });
  return [
    heading("Approvals", "An approval lets that very action go ahead, once."),
    tabs,
    filterForm(
      tenantField(query, tenants),
      textField("Action", "action", query, "payments.*"),
      textField("Agent", "agent", query, "any"),
      textField("Rule", "rule", query, "any"),
    ),
    selection,
    list,
    below,
  ];
}

/** @param {any} counts @param {string} [chosen] */
function tabLinks(counts, chosen = "") {
  const tabs = [
    ["", `Open (${number(counts.open)})`],
    may("write:approvals") && ["mine", `For me (${number(counts.mine)})`],
    ["closed", "Closed"],
  ];
  return tabs.map(
    (tab) =>
      tab &&
      h("a", { href: changed({ show: tab[0], cursor: null }), "aria-current": tab[0] === chosen && "true" }, tab[1]),
  );
}

/** @param {HoldCard[]} cards @param {() => void} redraw */
function selectionBar(cards, redraw) {
  const selectable = cards.filter((shown) => !shown.checkbox.disabled);
  const chosen = selectable.filter((shown) => shown.checkbox.checked);
  const toGrant = chosen.filter((shown) => shown.hold.can_grant);
  const selectAll = () => {
    selectable.forEach((shown) => (shown.checkbox.checked = !chosen.length));
    redraw();
  };
  const decide = (/** @type {"grant" | "deny"} */ verb, /** @type {HoldCard[]} */ some) => () =>
    decideSeveral(verb, some).then(redraw);
  return (
    selectable.length > 1 &&
    h(
      "div.row",
      {},
      h("button", { onclick: selectAll }, chosen.length ? "Select none" : "Select all shown"),
      toGrant.length > 0 && h("button.primary", { onclick: decide("grant", toGrant) }, `Approve ${toGrant.length}`),
      chosen.length > 0 && h("button", { onclick: decide("deny", chosen) }, `Deny ${chosen.length}`),
    )
  );
}

/**
 * Each hold gets a vote of its own, and its card shows what became of that.
 * @param {"grant" | "deny"} verb @param {HoldCard[]} cards
 */
async function decideSeveral(verb, cards) {
  const word = verb === "grant" ? "Approve" : "Deny";
  const rows = cards.map(({ hold: { event } }) => [event.action, event.agent, excerpt(event.args ?? "Not stored")]);
  let undecided = cards;
  await confirmThen({
    title: `${word} ${counted(cards.length, "action")}?`,
    body: table(["Action", "Agent", "Arguments"], rows),
    verb: `${word} all`,
    isDangerous: verb === "deny",
    text: { label: "Comment (optional)" },
    async work(comment) {
      const failed = [];
      for (const shown of undecided) {
        try {
          await shown.vote(verb, comment);
          shown.checkbox.checked = false;
        } catch (error) {
          shown.showFailure(error);
          failed.push(shown);
        }
      }
      undecided = failed;
      if (failed.length)
        throw new Error(`${failed.length} of the ${cards.length} could not be decided. Their cards say why.`);
    },
  });
  pollNow();
}

/** @param {any} grant */
function grantCells(grant) {
  const scope = Object.entries(grant.scope)
    .map(([field, glob]) => `${field} ${glob}`)
    .join(" and ");
  const withdraw = () =>
    confirmThen({
      title: "Withdraw this standing grant?",
      body: h("p", {}, `Holds with ${scope} in ${grant.tenant} will wait for a person again.`),
      verb: "Withdraw it",
      text: { label: "Comment (optional)" },
      work: (comment) => post(`/v1/approvals/${grant.id}/deny`, comment ? { comment } : {}, { tenant: grant.tenant }),
    }).then(pollNow);
  const button = may("write:approvals") && h("button", { onclick: withdraw }, "Withdraw");
  return [
    link("events", grant.id, { tenant: grant.tenant }, scope),
    grant.tenant,
    grant.by.user,
    time(grant.expires_at),
    button,
  ];
}
