// Requests to the server. Each carries the token from the page's URL.
const token = new URLSearchParams(location.search).get("token");

/** @typedef {{caseId?: string, body?: object, keepalive?: boolean}} RequestOptions */

/**
 * GET `api/<path>`, or POST if there is a `body`. An error response throws, with its `status`.
 * @param {string} path @param {RequestOptions} [options]
 */
export async function sendRequest(path, { caseId, body, ...options } = {}) {
  const query = caseId === undefined ? "" : `?${new URLSearchParams({ case: caseId })}`;
  const response = await fetch(`api/${path}${query}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${token}` },
    body: body && JSON.stringify(body),
    ...options,
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

/** @type {(path: string, options?: RequestOptions) => Promise<any>} */
export const fetchJson = async (path, options) => (await sendRequest(path, options)).json();

/** Wrap an async function so that one call runs at a time. Of the calls made meanwhile, only the last runs. */
export function coalesceCalls(callback) {
  let isRunning = false;
  let pendingArguments = null;
  return async (...callArguments) => {
    pendingArguments = callArguments;
    if (isRunning) return;
    isRunning = true;
    try {
      while (pendingArguments) {
        const currentArguments = pendingArguments;
        pendingArguments = null;
        await callback(...currentArguments);
      }
    } finally {
      isRunning = false;
    }
  };
}
