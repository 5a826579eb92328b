// The explorer in a tab of its own, talking to the server that sent it.
import { mount } from "./app.js";

async function post(message) {
  const reply = await fetch(`message${location.search}`, {
    method: "POST",
    body: JSON.stringify(message),
  }).catch(() => null);
  if (!reply?.ok) {
    throw new Error("The explorer has stopped. Your steps are kept: start it again to go on.");
  }
  const body = await reply.arrayBuffer();
  const end = 4 + new DataView(body).getUint32(0, true);
  const answer = JSON.parse(new TextDecoder().decode(body.slice(4, end)));
  return [answer, new DataView(body, end)];
}

mount(document.body, post).focus();
