// Names and amounts as people write them.

export const key = (item) => `${item.namespace}/${item.name}`;
export const number = new Intl.NumberFormat("en", { maximumFractionDigits: 2 }).format;
export const hours = new Intl.NumberFormat("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 }).format;
export const naturally = new Intl.Collator("en", { numeric: true }).compare;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const dollars = (text) => `$${text.replace(/^\d+/, (whole) => BigInt(whole).toLocaleString("en"))}`;

export function some(names, most = 3) {
  return names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");
}

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.max(Math.floor(seconds / size), 0)} ${unit}`;
}

export const since = (moment, now) => duration(now - Date.parse(moment) / 1000);
