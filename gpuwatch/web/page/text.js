// Small pieces of wording, as gpuwatch/text.py has them.

export const MIB = 2 ** 20;
export const GIB = 2 ** 30;

export function duration(seconds) {
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(Math.max(seconds, 0) / unit));
  if (days) return `${days} d ${hours % 24} h`.replace(/ 0 h$/, "");
  if (hours) return `${hours} h ${minutes % 60} min`.replace(/ 0 min$/, "");
  return minutes ? `${minutes} min` : `${Math.floor(Math.max(seconds, 0))} s`;
}

export function secondsBetween(earlier, later) {
  return (Date.parse(later) - Date.parse(earlier)) / 1000;
}

export function size(bytes) {
  if (bytes === null) return "n/a";
  return bytes >= GIB ? `${(bytes / GIB).toFixed(1)} GiB` : `${Math.round(bytes / MIB)} MiB`;
}

export function percent(ratio) {
  if (ratio === null) return "n/a";
  return ratio > 0 && ratio < 0.005 ? "<1%" : `${Math.round(ratio * 100)}%`;
}

export function counted(count, noun) {
  return count === 1 ? `1 ${noun}` : `${count} ${noun}${noun.endsWith("s") ? "es" : "s"}`;
}

export function dotted(...parts) {
  return parts.filter(Boolean).join(" · ");
}

export function shellQuoted(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;
}
