// Requests to the server. The token is never put in a cookie, which a browser would send to every port of the host.

const token = new URLSearchParams(location.search).get("token") ?? "";

export const cutoutAddress = (row, large = false) =>
  `cutouts/${row}.${large ? "png" : "jpg"}?token=${encodeURIComponent(token)}`;

// Returns the response. An error's `status` is 0 if the server did not answer.
export async function request(path, body, signal) {
  let response;
  try {
    response = await fetch(`api/${path}`, {
      method: body ? "POST" : "GET",
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
      signal,
    });
  } catch {
    const advice = "Check that fusion explore is still running, and any SSH tunnel too.";
    throw Object.assign(new Error(`The server does not answer. ${advice}`), { status: 0 });
  }
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

export const ask = async (path, body, signal) => (await request(path, body, signal)).json();
