// The explorer as an anywidget, talking to the kernel.
import { mount } from "./app.js";

function render({ model, el: parent }) {
  const waiting = new Map();
  const receive = ({ id, answer }, buffers) => {
    waiting.get(id)?.([JSON.parse(answer), buffers?.[0]]);
    waiting.delete(id);
  };
  model.on("msg:custom", receive);
  const send = (message) =>
    new Promise((resolve) => {
      // Every view of the widget hears every answer.
      const id = Math.random().toString(36);
      waiting.set(id, resolve);
      model.send({ id, message });
    });
  mount(parent, send);
  return () => model.off("msg:custom", receive);
}

export default { render };
