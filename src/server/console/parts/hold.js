// @ts-check
// The card of one held action, with all that an approver needs to decide it.
import { address } from "../address.js";
import { get, plainWords, post } from "../api.js";
import { pollNow } from "../polling.js";
import { confirmThen } from "./dialog.js";
import { fill, h } from "./dom.js";
import { actionButton } from "./forms.js";
import { facts, note, notice, problem } from "./layout.js";
import { checkLine } from "./reasoning.js";
import { badge, excerpt, link, recordedReason, time } from "./values.js";

/** @type {Record<string, string>} */
const REVIEW_VERBS = { "approval.granted": "Approved", "approval.denied": "Denied", "action.released": "Released" };

export class HoldCard {
  #status = h("span");
  #checks = h("div.deciding", {}, note("Reading why…"));
  #reviews = h("div");
  #controls = h("div");
  #output = h("div", { "aria-live": "polite" });
  #comment = h("input", { autocomplete: "off", maxlength: 1000 });
  /** Chooses the hold for a decision on several at once. */
  checkbox = h("input", { type: "checkbox" });

  /** @param {any} hold an item of the inbox @param {boolean} isSelectable */
  constructor(hold, isSelectable) {
    this.hold = hold;
    const { event, id, tenant } = hold;
    this.checkbox.ariaLabel = `Select ${event.action} of ${event.agent}`;
    const title = h("h2", {}, h("a", { href: address("events", { tenant }, id) }, event.action));
    this.element = h(
      "article.card.hold",
      {},
      h("div.split", {}, h("div.title", {}, isSelectable && this.checkbox, title), this.#status),
      h("p", {}, recordedReason(event)),
      this.#checks,
      holdFacts(hold),
      this.#reviews,
      this.#controls,
      this.#output,
    );
    this.#draw();
    if (hold.checks) this.#drawChecks(hold.checks);
    else this.#readChecksOnceVisible();
  }

  get isOpen() {
    return ["pending", "approved"].includes(this.hold.status);
  }

  /** @param {any} hold */
  update(hold) {
    const state = (/** @type {any} */ item) => [item.status, item.reviews.length, item.can_grant].join();
    const hasChanged = state(hold) !== state(this.hold);
    this.hold = hold;
    if (hasChanged) this.#draw();
    if (hold.checks) this.#drawChecks(hold.checks);
  }

  async refresh() {
    this.update(await get(`/v1/inbox/${this.hold.id}`, { tenant: this.hold.tenant }));
  }

  /**
   * A vote that is recorded is shown as that, whatever becomes of the read after it.
   * @param {"grant" | "deny"} verb @param {string} comment
   */
  async vote(verb, comment) {
    await post(`/v1/approvals/${this.hold.id}/${verb}`, comment ? { comment } : {}, { tenant: this.hold.tenant });
    fill(this.#output, notice("good", verb === "grant" ? "Your approval is recorded." : "Your denial is recorded."));
    this.hold = { ...this.hold, can_grant: false, can_deny: verb === "grant", refusal: null };
    this.#draw();
    await this.refresh().catch(() => null);
  }

  /** @param {any} error */
  showFailure(error) {
    fill(this.#output, problem(error));
  }

  #readChecksOnceVisible() {
    const observer = new IntersectionObserver(
      (entries) => {
        if (!entries.some((entry) => entry.isIntersecting)) return;
        observer.disconnect();
        this.refresh().catch((error) =>
          fill(this.#checks, note(`The deciding value could not be read. ${error.message}`)),
        );
      },
      { rootMargin: "600px" },
    );
    observer.observe(this.element);
  }

  /** @param {any[]} checks */
  #drawChecks(checks) {
    if (this.#checks.querySelector(".check")) return;
    const telling = checks.filter((check) => !check.condition.startsWith("match "));
    const isOrigin = (/** @type {any} */ check) => Number(check.condition.startsWith("origin of "));
    telling.sort((a, b) => isOrigin(b) - isOrigin(a));
    fill(
      this.#checks,
      telling.map((check) => checkLine(check, this.hold.tenant)),
    );
  }

  #draw() {
    const {
      status,
      granted_by: grantedBy,
      quorum,
      reviews,
      can_grant: canGrant,
      can_deny: canDeny,
      refusal,
    } = this.hold;
    fill(this.#status, badge(status), this.isOpen && h("small", {}, ` ${grantedBy.length} of ${quorum}`));
    fill(this.#reviews, reviews.map(reviewLine));
    this.checkbox.disabled = !canGrant && !canDeny;
    if (this.checkbox.disabled) this.checkbox.checked = false;
    const approve = actionButton("button.primary", "Approve", this.#output, () =>
      this.vote("grant", this.#comment.value.trim()).finally(pollNow),
    );
    const deny = actionButton("button", "Deny", this.#output, () => this.#confirmDenial().finally(pollNow));
    fill(
      this.#controls,
      refusal && note(plainWords(refusal)),
      status === "approved" && note("It waits for its agent, and can be denied until then."),
      (canGrant || canDeny) &&
        h(
          "div.row.votes",
          {},
          canGrant && h("label", {}, "Comment (optional)", this.#comment),
          canGrant && approve,
          canDeny && deny,
        ),
    );
  }

  #confirmDenial() {
    const { action, agent } = this.hold.event;
    return confirmThen({
      title: `Deny ${action}?`,
      body: h("p", {}, `This cannot be undone. ${agent} is told who denied it, and your comment.`),
      verb: "Deny it",
      isDangerous: true,
      text: { label: "Comment (optional)", value: this.#comment.value },
      work: (comment) => this.vote("deny", comment),
    });
  }
}

/** @param {any} hold */
function holdFacts({ event, tenant, approvers, expires_at: expiresAt }) {
  const input = (/** @type {string} */ name) => {
    if (!event[name]) return event.withheld?.[name] && "Not stored";
    if (typeof event[name] !== "object") return excerpt(event[name]);
    // Each member is cut short on its own, so that a long one hides no other.
    return Object.entries(event[name]).map(([key, value]) =>
      h("div.member", {}, h("span.soft", {}, key), excerpt(value)),
    );
  };
  return facts([
    ["Agent", [`${event.agent} in ${tenant}`, event.on_behalf_of && `, for ${event.on_behalf_of}`]],
    ["Environment", event.environment],
    ["Target", event.target],
    ["Arguments", input("args")],
    ["Context", input("context")],
    ["Model output", input("model_output")],
    ["Session", event.session && link("sessions", event.session, { tenant }, event.session)],
    ["Approvers", approvers.join(", ") || "Anyone but the requester"],
    ["Held (UTC)", [time(event.at), " to ", time(expiresAt)]],
  ]);
}

/** @param {any} review */
function reviewLine(review) {
  const comment = review.kind !== "action.released" && review.args?.comment;
  const who = review.actor && [" by ", h("b", {}, review.actor)];
  return h("p.review", {}, REVIEW_VERBS[review.kind], who, " at ", time(review.at), comment && `: ${comment}`);
}
