// In a notebook the wheel scrolls the notebook, until the reader clicks into the graph.
import { element } from 'page/elements.js';

const OUTSIDE = 'wheel-outside';
// The browser passes the wheel on to the notebook if nothing here can scroll. Clicks and drags still work.
const STYLE = `
    #target, #summary { scrollbar-gutter: stable; }
    .${OUTSIDE} :is(#target, #summary, #verdict pre, #chosen, #matches, .sidebar-object, .sidebar-documentation, .menu) {
        overflow: hidden !important;
    }
    .${OUTSIDE}, .${OUTSIDE} * { overscroll-behavior: auto !important; }
    #wheel-hint {
        position: fixed; right: 24px; bottom: 10px; z-index: 2; padding: 3px 10px; border-radius: 10px;
        color: #fff; background: #000a; pointer-events: none;
    }
    :root:not(.${OUTSIDE}) #wheel-hint { display: none; }`;

export function leaveWheelOutside() {
    if (window.parent === window) {
        return;
    }
    const root = document.documentElement;
    const take = () => root.classList.remove(OUTSIDE);
    const giveBack = () => root.classList.add(OUTSIDE);
    document.head.append(element('style', {}, STYLE));
    document.body.append(element('div', { id: 'wheel-hint' }, 'Click the graph to scroll it'));
    giveBack();
    window.addEventListener('pointerup', take, true);
    // The arrow keys scroll too. A pointer that comes in later has not clicked yet.
    window.addEventListener('keydown', (event) => event.key.match(/^(Arrow|Page|Home|End)/) && take(), true);
    for (const crossing of ['pointerenter', 'pointerleave']) {
        root.addEventListener(crossing, (event) => event.pointerType === 'mouse' && giveBack());
    }
    window.addEventListener('message', (event) => event.data === 'pointer left' && giveBack());
    window.addEventListener('blur', giveBack);
    // Netron would zoom, with Shift or Ctrl.
    window.addEventListener('wheel', (event) => root.classList.contains(OUTSIDE) && event.stopPropagation(), true);
}
