// Messages, progress and questions.
import { button, el, fill } from "./dom.js";

export function createFeedback(root) {
  const messages = el("div.messages", { role: "status" });
  root.append(messages);

  function say(text, kind = "done") {
    if ([...messages.children].some((old) => old.firstChild.textContent === text)) return;
    const close = button("×", () => message.remove(), { ariaLabel: "Close" });
    const message = el(`div.message.${kind}`, {}, el("span", {}, text), close);
    messages.append(message);
    if (kind !== "error") setTimeout(() => message.remove(), kind === "done" ? 7000 : 20000);
  }

  /** Covers the page until `work` is done. `status(cancel)` asks how far it is, or stops it. */
  async function during(title, work, status) {
    fill(messages);
    const [bar, doing] = [el("progress"), el("span.muted", {}, "Working")];
    const card = el(
      "div.card",
      {},
      el("b", {}, title),
      doing,
      bar,
      button("Cancel", () => status(true)),
    );
    const cover = el("div.cover", {}, card);
    root.append(cover);
    const timer = setInterval(async () => {
      const now = await status(false);
      if (now?.doing) doing.textContent = now.doing;
      if (now?.share) bar.value = now.share;
      else bar.removeAttribute("value");
    }, 300);
    const result = await work;
    clearInterval(timer);
    cover.remove();
    root.focus({ preventScroll: true });
    return result;
  }

  /** Shows a form, and returns its `FormData`, or null if it is dismissed. */
  function question(title, action, ...fields) {
    const buttons = el(
      "div.row.end",
      {},
      button("Cancel", () => dialog.close()),
      el("button.primary", { value: "yes" }, action),
    );
    const form = el("form", { method: "dialog" }, el("h2", {}, title), fields, buttons);
    const dialog = el("dialog", {}, form);
    root.append(dialog);
    dialog.showModal();
    form.querySelector("input[type=text]")?.select();
    return new Promise((resolve) => {
      dialog.onclose = () => {
        dialog.remove();
        resolve(dialog.returnValue ? new FormData(form) : null);
      };
    });
  }

  return { say, during, question };
}

export function nameField(value = "") {
  const input = el("input", {
    type: "text",
    name: "name",
    value,
    required: true,
    autocomplete: "off",
  });
  return el("label.field", {}, el("span", {}, "Name"), input);
}

export function listField(label, name, options) {
  const own = options.map(([value, text]) => el("option", { value }, text));
  return el(
    "label.field",
    {},
    el("span", {}, label),
    el("select", { name, ariaLabel: label }, own),
  );
}
