import { fetchJson } from "../api.js";
import { indexParts, isPinned } from "./annotation.js";
import { state, updateState } from "./state.js";

/** Register the open case again through its pinned landmarks, and replace its unpinned parts in one undo step. */
export async function registerCase() {
  if (state.isRegistering) return;
  const { session, annotation } = state;
  const landmarks = [...annotation.values()].filter((part) => isPinned(part) && part.point);
  updateState({ isRegistering: true });
  const request = fetchJson("registration", { caseId: session.caseId, body: { landmarks } });
  const parts = await request.finally(() => updateState({ isRegistering: false }));
  if (session !== state.session || state.dragAnnotation) return;
  if (session.annotation !== annotation && state.autoRegister) return registerCase(); // the hints are outdated
  const pinnedParts = [...session.annotation].filter(([, part]) => isPinned(part));
  session.commitAnnotation(new Map([...session.annotation, ...indexParts(parts), ...pinnedParts]));
}
