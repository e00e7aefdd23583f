// @ts-check
// Runs a replay on the server and follows it. The job's id is in the address, so a reload finds it again.
import { current, remember } from "../address.js";
import { NOT_FOUND, call, get, post } from "../api.js";
import { fill, h } from "./dom.js";
import { actionButton } from "./forms.js";
import { card, empty, problem } from "./layout.js";

const POLL_MILLIS = 200;

export class ReplayJob {
  output = h("div.report");
  #editor;
  #signal;
  #show;
  /** Counts the runs and the edits, so that a run can tell that it is no longer the latest. */
  #turn = 0;

  /**
   * @param {import("./editor.js").Editor} editor
   * @param {AbortSignal} signal
   * @param {(job: any) => Promise<any[]>} show gives the content for a finished job
   */
  constructor(editor, signal, show) {
    this.#editor = editor;
    this.#signal = signal;
    this.#show = show;
  }

  /** Takes the result away, since it is no longer about what the screen shows. */
  clear() {
    this.#turn += 1;
    remember({ job: null, group: null, cursor: null });
    if (this.output.hasChildNodes())
      fill(this.output, card(null, empty("The candidate or the range has changed. Run the replay again.")));
  }

  /** @param {import("../address.js").Values} filters */
  async run(filters) {
    const turn = ++this.#turn;
    fill(this.output);
    if (!(await this.#editor.check())) return;
    const job = await post("/v1/replays", { ...filters, yml: this.#editor.text }, { interactive: "true" });
    if (turn === this.#turn && !this.#signal.aborted) remember({ job: job.id });
    await this.#follow(job, turn);
  }

  /**
   * Shows the job that the address names. If it is gone, or is someone else's, the same replay is run again.
   * @param {import("../address.js").Values} filters
   */
  async resume(filters) {
    const id = current().query.job;
    if (!id) return;
    const turn = this.#turn;
    try {
      const job = await get(`/v1/replays/${encodeURIComponent(id)}`).catch((error) =>
        error.status === NOT_FOUND ? null : Promise.reject(error),
      );
      await (job ? this.#follow(job, turn) : this.run(filters));
    } catch (error) {
      fill(this.output, problem(error));
    }
  }

  /** @param {any} job @param {number} turn */
  async #follow(job, turn) {
    const path = `/v1/replays/${job.id}`;
    const cancel = () => call("DELETE", path, {});
    const progress = h("progress", { "aria-label": "Progress of the replay" });
    if (turn === this.#turn)
      fill(this.output, card("Replaying…", progress, actionButton("button", "Cancel", this.output, cancel)));
    while (job.status === "running") {
      await new Promise((resume) => setTimeout(resume, POLL_MILLIS));
      // A job that is left goes on for Back, until another replay needs its place.
      if (this.#signal.aborted) return;
      job = await (turn === this.#turn ? get(path) : cancel());
      progress.value = job.progress.read / Math.max(1, job.progress.total);
    }
    if (job.error) throw new Error(job.error);
    const content = job.report ? await this.#show(job) : [card(null, empty("The replay was cancelled."))];
    if (turn === this.#turn) fill(this.output, ...content);
  }
}
