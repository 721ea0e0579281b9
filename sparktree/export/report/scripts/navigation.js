// Follows the page's links, and makes Back, Forward and reload restore what the reader saw.
//
// A view has three methods. `getState()` returns its state as a value that `structuredClone` accepts, and
// `setState(state)` redraws it. `revealTarget(targetId)` shows and returns the row that a URL fragment names, or null.

const SAVE_DELAY_MILLISECONDS = 150;

function focusElement(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

// Returns the child indices from the body to `element`. Unlike a reference, they remain valid after a redraw.
function getElementPath(element) {
  const path = [];
  for (; element && document.body.contains(element.parentElement); element = element.parentElement) {
    path.unshift(Array.prototype.indexOf.call(element.parentElement.children, element));
  }
  return path;
}

function restoreFocus(path) {
  const element = path.reduce((parent, childIndex) => parent?.children[childIndex], document.body);
  if (element && element !== document.body) focusElement(element);
  else document.activeElement?.blur();
}

function startNavigation(views) {
  // Once Back has left an entry, `history` cannot update it, so its last state is kept here.
  const statesByEntryId = new Map();
  let entryId;
  let saveTimer;

  function getPageState() {
    const viewStates = structuredClone(views.map((view) => view.getState()));
    const focusPath = getElementPath(document.activeElement);
    return { entryId, fingerprint: data.fingerprint, viewStates, scrollY, focusPath };
  }

  function writeHistory(method, url) {
    try {
      history[method](getPageState(), "", url);
    } catch (error) {
      // A sandboxed frame has no history, and Safari limits the rate of writes. The page works without them.
      if (error.name !== "SecurityError") throw error;
    }
  }

  function saveState() {
    clearTimeout(saveTimer);
    writeHistory("replaceState");
  }

  // Starts a history entry at the section, node or rule `targetId`.
  function showTarget(targetId) {
    entryId = Math.random();
    const row = views.reduce((found, view) => found ?? view.revealTarget(targetId), null);
    const target = row ?? getById(targetId);
    if (target) {
      target.scrollIntoView({ block: row ? "center" : "start" });
      focusElement(target);
    }
    saveState();
  }

  function restoreEntry(storedState) {
    // The file may have been replaced by the report of another model since `storedState` was stored.
    if (storedState?.fingerprint !== data.fingerprint) return showTarget(location.hash.slice(1));
    const state = statesByEntryId.get(storedState.entryId) ?? storedState;
    entryId = state.entryId;
    views.forEach((view, viewIndex) => view.setState(structuredClone(state.viewStates[viewIndex])));
    restoreFocus(state.focusPath);
    scrollTo(0, state.scrollY);
    saveState();
  }

  history.scrollRestoration = "manual";
  document.addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#"]');
    if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      event.preventDefault();
      focusElement(link); // Safari does not focus a clicked link
      statesByEntryId.set(entryId, getPageState());
      saveState();
      writeHistory("pushState", link.hash);
      showTarget(link.hash.slice(1));
    } else saveState();
  });
  document.addEventListener("input", saveState);
  for (const eventName of ["scroll", "focusin"]) {
    document.addEventListener(eventName, () => {
      clearTimeout(saveTimer);
      saveTimer = setTimeout(saveState, SAVE_DELAY_MILLISECONDS);
    });
  }
  window.addEventListener("popstate", (event) => {
    statesByEntryId.set(entryId, getPageState());
    restoreEntry(event.state);
  });
  restoreEntry(history.state);
}
