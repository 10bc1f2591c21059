// What this tab knows. It lasts through a reload, and no other tab can read it.

export const recall = (key, fallback = null) => JSON.parse(sessionStorage.getItem(key)) ?? fallback;
export const remember = (key, value) => sessionStorage.setItem(key, JSON.stringify(value ?? null));

/** The token, the language, the caller's `home` and `cwd`, and the tools' titles. */
export const session = recall("session", {});

/** Exchange the link's one-use ticket, if the address has one, for a token. */
export async function redeemTicket() {
  const [view, ticket] = location.hash.split("?ticket=");
  if (!ticket) return;
  history.replaceState(null, "", view);
  const response = await fetch("session", { method: "POST", headers: { "X-Ticket": ticket } }).catch(() => null);
  if (response?.ok) remember("session", Object.assign(session, await response.json()));
}
