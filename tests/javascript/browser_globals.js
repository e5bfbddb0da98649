// The browser globals that the modules use at import time. `npm test` loads this file first.
Object.assign(globalThis, { location: { search: "?token=secret" }, requestAnimationFrame: () => 0 });
