// Asks for one address again and again, and knows how far it can still vouch for the last answer.

const PATIENCE_MS = 4000; // of silence, before every value goes
const GIVE_UP_MS = 20_000;
const MOST_AT_ONCE = 3; // so that over a slow link the answers still come as often

// The steady clock may stand still while a laptop sleeps, and the wall clock may be set back, so both count.
export function stopwatch() {
  const [steady, wall] = [performance.now(), Date.now()];
  return () => Math.max(performance.now() - steady, Date.now() - wall);
}

export class Feed {
  answer = null;
  refusal = null; // the daemon's words, if it would not answer this question
  #asked = stopwatch(); // since the question that `answer` answers was put
  #heard = stopwatch(); // since it came
  #watched = stopwatch(); // since the tab came to the front
  #delay = 0; // of that answer
  #questions = 0;
  #answered = 0;
  #waiting = new Set();
  #timer;

  constructor(onAnswer) {
    this.onAnswer = onAnswer;
    document.addEventListener("visibilitychange", () => {
      this.#watched = stopwatch();
      this.#ask();
    });
  }

  // `address` is called for each question. Without one, the feed rests.
  follow(address, every) {
    for (const each of this.#waiting) each.abort();
    this.#waiting.clear();
    Object.assign(this, { address, every, refusal: null });
    this.#answered = this.#questions;
    this.#ask();
  }

  // A hidden tab's timers are slowed, so it keeps no values.
  get silent() {
    return document.hidden || this.#heard() > PATIENCE_MS + this.#delay;
  }

  get lost() {
    return this.silent && !document.hidden && this.#watched() > PATIENCE_MS + (this.answer ? this.#delay : PATIENCE_MS);
  }

  hasLapsed(monitor) {
    return this.silent || (monitor.expires_in !== null && this.#asked() > monitor.expires_in * 1000);
  }

  #ask() {
    clearTimeout(this.#timer);
    if (!this.address || document.hidden) return;
    this.#timer = setTimeout(() => this.#ask(), this.every);
    if (this.#waiting.size < MOST_AT_ONCE) this.#fetch(++this.#questions);
  }

  async #fetch(question) {
    const [request, asked] = [new AbortController(), stopwatch()];
    const giveUp = setTimeout(() => request.abort(), GIVE_UP_MS);
    this.#waiting.add(request);
    let response, body;
    try {
      response = await fetch(this.address(), { signal: request.signal });
      body = await response.json();
    } catch {
      return; // `silent` reports it
    } finally {
      clearTimeout(giveUp);
      this.#waiting.delete(request);
    }
    if (question <= this.#answered) return;
    this.#answered = question;
    this.#asked = asked;
    this.#heard = stopwatch();
    this.#delay = Math.min(asked(), PATIENCE_MS);
    this.answer = response.ok ? body : null;
    this.refusal = response.ok ? null : body.error;
    this.onAnswer();
  }
}
