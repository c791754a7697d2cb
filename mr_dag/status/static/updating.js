// Changes the document under a reader without losing their click, focus, selection or scroll.

function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  morphChildren(old, [...fresh.childNodes]);
}

function morphChildren(parent, fresh) {
  const old = [...parent.childNodes];
  fresh.forEach((node, index) => (old[index] ? morph(old[index], node) : parent.append(node)));
  for (const node of old.slice(fresh.length)) node.remove();
}

// Nodes are matched by their place, so when rows move, the focus has to follow its own by id.
function keepingFocus(change) {
  const { id } = document.activeElement ?? {};
  change();
  if (id && document.activeElement?.id !== id) document.getElementById(id)?.focus({ preventScroll: true });
}

// Is settled except between a press and its click, when a row that moved would take the click.
let released;
addEventListener("pointerdown", () => {
  released = new Promise((resolve) => {
    const listening = new AbortController();
    const done = () => {
      listening.abort();
      setTimeout(resolve);
    };
    for (const type of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
      addEventListener(type, done, { signal: listening.signal });
    }
  });
}, true);

// The headings of a table. A click sorts by one, and a second click reverses that.
class Sorting {
  constructor(buttons, column, onChange) {
    this.buttons = buttons;
    this.choose(column, 1);
    buttons.forEach((button, index) => {
      button.onclick = () => {
        this.choose(index, index === this.column ? -this.sign : 1);
        onChange();
      };
    });
  }

  choose(column, sign) {
    Object.assign(this, { column, sign });
    this.buttons.forEach((button, index) => {
      button.parentNode.ariaSort = index !== column ? null : sign > 0 ? "descending" : "ascending";
    });
  }
}
