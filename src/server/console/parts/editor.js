// @ts-check
// The editor of a candidate policy. It starts from the address, or else a saved draft, or else the policy in force.
import { changed, go, remember } from "../address.js";
import { get, post, user } from "../api.js";
import { confirmThen } from "./dialog.js";
import { fill, h } from "./dom.js";
import { pack, saveDraft, savedDraft, unpack } from "./drafts.js";
import { note } from "./layout.js";
import { block, counted } from "./values.js";

/** The policy is checked once typing has paused for this long. */
const PAUSE_MILLIS = 400;
/** The editor scrolls so that a line with an error is this many lines from its top. */
const ERROR_LINE_FROM_TOP = 4;

export class Editor {
  #textarea = h("textarea", { spellcheck: "false", autocapitalize: "off", id: "candidate", wrap: "off" });
  #gutter = h("div.gutter", { "aria-hidden": "true" });
  #findings = h("div", { "aria-live": "polite" });
  #state = h("div.split");
  #timer = 0;
  #signal;
  /** Is called at each edit, so that a result for the earlier text can be taken away. */
  onEdit = () => {};

  /** @param {import("../address.js").Route} route */
  static async open({ query, signal }) {
    const tenant = user.tenant || query.tenant || "";
    const inForce = await get("/v1/policies/current", { tenant });
    const linked = query.draft && { text: await unpack(query.draft), base: query.base ?? inForce.policy_hash };
    return new Editor(tenant, inForce, linked || savedDraft(tenant), signal);
  }

  /** @param {string} tenant @param {any} inForce @param {import("./drafts.js").Draft | null} draft @param {AbortSignal} signal */
  constructor(tenant, inForce, draft, signal) {
    this.tenant = tenant;
    this.inForce = inForce;
    /** The version that was in force when the editing began. */
    this.base = draft?.base ?? inForce.policy_hash;
    this.#signal = signal;
    this.#textarea.value = draft?.text ?? inForce.yml;
    this.#textarea.addEventListener("input", () => this.#edited());
    this.#textarea.addEventListener("scroll", () => (this.#gutter.scrollTop = this.#textarea.scrollTop));
    this.element = h("div", {}, this.#state, h("div.editor", {}, this.#gutter, this.#textarea), this.#findings);
    this.#draw();
    if (draft) this.#writeAddress();
  }

  /** @returns {string} */
  get text() {
    return this.#textarea.value;
  }

  get isEdited() {
    return this.text !== this.inForce.yml;
  }

  /** @param {string} text */
  replaceText(text) {
    this.#textarea.value = text;
    this.#edited();
  }

  /** The values that carry this candidate to another screen. */
  async addressValues() {
    return { tenant: this.tenant, draft: await pack(this.text), base: this.base };
  }

  /** Takes the version now in force as the one that the user has seen. */
  async rebase() {
    this.base = this.inForce.policy_hash;
    this.#save();
    await this.#writeAddress();
  }

  /** Forgets the draft, as after it has been applied. */
  forget() {
    clearTimeout(this.#timer);
    saveDraft(this.tenant, null);
    remember({ draft: null, base: null, job: null });
  }

  /**
   * Gives whether the text is a valid policy, and shows what is wrong with it.
   * @param {boolean} goesToError whether to select the line of an error
   */
  async check(goesToError = true) {
    const { text } = this;
    if (goesToError) clearTimeout(this.#timer);
    await this.#writeAddress();
    const result = text.trim()
      ? await post("/v1/policies/validate", { yml: text }).catch((error) =>
          error.errors ? error : Promise.reject(error),
        )
      : { errors: [{ line: 1, message: "The editor is empty. A policy starts with `version: 1`." }] };
    if (text !== this.text) return false;
    const [error] = result.errors;
    this.#draw(error?.line);
    const warnings = (result.warnings ?? []).map((/** @type {any} */ warning) => this.#finding(warning, "warn"));
    fill(
      this.#findings,
      error ? this.#finding(error, "bad") : note(`The policy is valid, with ${counted(result.rules, "rule")}.`),
      warnings,
    );
    if (error && goesToError) this.#selectLine(error.line);
    return !error;
  }

  #edited() {
    this.#save();
    this.#draw();
    fill(this.#findings);
    // Until the address has the new text, a reload must find the saved draft.
    remember({ draft: null, job: null, group: null, cursor: null });
    this.onEdit();
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#signal.aborted || this.check(false).catch(() => null), PAUSE_MILLIS);
  }

  #save() {
    saveDraft(this.tenant, this.isEdited ? { text: this.text, base: this.base } : null);
  }

  async #writeAddress() {
    const { text } = this;
    const draft = await pack(text);
    if (!this.#signal.aborted && text === this.text) remember({ draft, base: this.base });
  }

  /** @param {number} [errorLine] */
  #draw(errorLine) {
    const numbers = this.text.split("\n").map((_, index) => index + 1);
    const before = errorLine
      ? numbers
          .slice(0, errorLine - 1)
          .map((line) => `${line}\n`)
          .join("")
      : "";
    fill(this.#gutter, before, errorLine && h("mark", {}, `${errorLine}\n`), numbers.slice(errorLine ?? 0).join("\n"));
    this.#gutter.scrollTop = this.#textarea.scrollTop;
    const discard =
      this.isEdited && h("button.quiet", { type: "button", onclick: () => this.#discard() }, "Discard edits");
    const status = this.isEdited ? "differs from the policy in force" : "the policy in force, unchanged";
    fill(this.#state, h("label", { for: "candidate" }, `Candidate policy (YAML): ${status}`), discard);
  }

  async #discard() {
    const body = h("p", {}, "The editor goes back to the policy in force.");
    const isDone = await confirmThen({
      title: "Discard your edits?",
      body,
      verb: "Discard",
      isDangerous: true,
      work: async () => this.forget(),
    });
    if (isDone) go(changed({}));
  }

  /** @param {any} finding @param {"bad" | "warn"} tone */
  #finding({ line, message }, tone) {
    const jump = h("button.quiet", { type: "button", onclick: () => this.#selectLine(line) }, `Line ${line}`);
    const source = this.text.split("\n")[line - 1];
    return h(
      `div.notice.${tone}`,
      { role: tone === "bad" && "alert" },
      jump,
      " ",
      message,
      source && block(`${line} | ${source}`),
    );
  }

  /** @param {number} lineNumber counted from 1 */
  #selectLine(lineNumber) {
    const lines = this.text.split("\n");
    const start = lines.slice(0, lineNumber - 1).reduce((length, line) => length + line.length + "\n".length, 0);
    this.#textarea.focus();
    this.#textarea.setSelectionRange(start, start + (lines[lineNumber - 1] ?? "").length);
    this.#textarea.scrollTop = ((lineNumber - ERROR_LINE_FROM_TOP) / lines.length) * this.#textarea.scrollHeight;
  }
}
