// Makes elements, and brings those on the page up to date.
// Names reach the page only through `append` and properties, which never read them as markup.
const MOST_COLUMNS = 3; // that fit side by side on a phone

const find = selector => document.querySelector(selector);
const count = number => number.toLocaleString("en-US");
const percent = (part, whole) => (whole > 0 ? `${Math.round((100 * part) / whole)}%` : "–");
const when = time => new Date(time).toLocaleString("en-US", { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const requests = number => plural(number, "request");

function dollars(amount) {
  const digits = amount && Math.abs(amount) < 0.1 ? { maximumSignificantDigits: 3 } : {};
  return (amount || 0).toLocaleString("en-US", { style: "currency", currency: "USD", ...digits }).replace("-", "−");
}

function el(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.flat().filter(Boolean));
  return node;
}

const card = (title, ...children) => el("section", "card", el("h2", "", title), ...children);
const link = (words, view, query) => Object.assign(el("a", "", words), { href: `#${view}?${new URLSearchParams(query)}` });
const yamlBlock = yaml => yaml && el("div", "yaml", el("pre", "", yaml), el("button", "", "Copy"));

function table(heads, rows) {
  const cell = (content, column) => {
    const node = el("td", "", content);
    node.dataset.head = heads[column];
    return node;
  };
  const head = el("tr", "heads", heads.map(words => el("th", "", words)));
  const lines = rows.map(cells => el("tr", "", cells.map(cell)));
  return el("table", heads.length > MOST_COLUMNS ? "wide" : "", head, lines);
}

// Changes only what differs, so that scroll and focus stay. A card with selected text stays whole, until that is let go.
function patch(old, fresh) {
  if (old.isEqualNode(fresh) || (old.matches?.(".card, .warning") && isSelected(old))) return;
  if (old.nodeName !== fresh.nodeName) {
    old.replaceWith(fresh);
  } else if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
  } else {
    patchAttributes(old, fresh);
    patchChildren(old, [...fresh.childNodes]);
  }
}

function patchAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "style") old.style.cssText = fresh.style.cssText; // the page's policy forbids it as an attribute
    else if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else if (name !== "open") old.removeAttribute(name);
  }
}

function patchChildren(old, children) {
  const present = [...old.childNodes];
  present.slice(children.length).forEach(child => child.remove());
  children.forEach((child, place) => (present[place] ? patch(present[place], child) : old.append(child)));
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}
