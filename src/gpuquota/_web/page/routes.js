// Every view has an address: #, #queue, #pod/NAMESPACE/NAME and so on, each with ?q= for the filter.

import { element, withAttributes } from "./dom.js";

export function currentRoute() {
  const [path, ...query] = location.hash.slice(1).split("?");
  const [view, ...parts] = path.split("/");
  return { view, name: parts.map(decoded).join("/"), filter: new URLSearchParams(query.join("?")).get("q") ?? "" };
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export function address({ view, name = "", filter = "" }) {
  const path = [view, ...(name ? name.split("/") : [])].map(encodeURIComponent).join("/");
  return `#${path}${filter ? `?${new URLSearchParams({ q: filter })}` : ""}`;
}

export const link = (route, ...children) => withAttributes(element("a", "", ...children), { href: address(route) });
export const linkTo = (view, name) => link({ view, name }, name);
