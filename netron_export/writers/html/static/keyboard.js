// The graph by keyboard. One box at a time is in the order of Tab, with its ○ and +, and the arrows lead to the others.
import { element, isPlainKey, pressOnKey } from 'page/elements.js';
import { bringIntoSight, graphArea, isInSight } from 'page/viewport.js';

const HINT = '↑ ↓ other boxes · ← → its buttons · Enter presses · Esc closes the properties';
const MOVING_KEYS = /^(Arrow|Page|Home|End)/;

const allBoxes = () => [...graphArea().querySelectorAll('g.node')];
const partsOf = (box) => [...box.querySelectorAll(':scope > :is(.node-item:first-child, .colour-button)')];

function firstWorthwhile(boxes) {
    const inSight = boxes.filter(isInSight);
    const isGroup = (box) => partsOf(box).length > 1;
    return inSight.find(isGroup) ?? boxes.find(isGroup) ?? inSight[0] ?? boxes[0];
}

export class Keyboard {
    constructor() {
        Object.assign(this, { parts: [], position: 0, isInUse: false, isMoving: false });
        this.listening = new AbortController();
        const listen = (target, type, listener, capture = false) =>
            target.addEventListener(type, listener, { capture, signal: this.listening.signal });
        const area = graphArea();
        area.tabIndex = -1;
        for (const type of ['keydown', 'pointerdown']) {
            listen(window, type, () => Object.assign(this, { isInUse: type === 'keydown' }), true);
        }
        listen(area, 'keydown', (event) => this.onKey(event));
        listen(area, 'click', (event) => this.onClick(event), true);
        listen(area, 'focus', () => this.takeFocusFromArea());
        listen(document.body, 'keydown', (event) => this.keepSelection(event));
        this.hint = element('div', { id: 'key-hint' }, HINT);
        area.after(this.hint);
        const menuButton = document.getElementById('menu-button');
        if (menuButton) {
            pressOnKey(menuButton, 'Menu');
        }
    }

    remove() {
        this.listening.abort();
        this.hint.remove();
        graphArea().tabIndex = 0;
    }

    mark(box) {
        // A part that loses its place in the order also loses the focus.
        for (const part of this.parts.filter((old) => old.parentNode !== box)) {
            part.removeAttribute('tabindex');
        }
        this.position = allBoxes().indexOf(box);
        this.parts = box ? partsOf(box) : [];
        for (const [at, part] of this.parts.entries()) {
            part.setAttribute('tabindex', 0);
            part.setAttribute('role', 'button');
            part.setAttribute('aria-label', part.querySelector(at ? 'title' : 'text')?.textContent ?? '');
        }
    }

    focus(at = 0) {
        const part = this.parts[at] ?? this.parts[0];
        part?.focus({ preventScroll: true });
        if (part && !isInSight(part)) {
            bringIntoSight(part);
        }
    }

    // Netron focuses the whole area when the properties close, and when one of its options has drawn the boxes anew.
    takeFocusFromArea() {
        if (this.isMoving) {
            return;
        }
        if (!this.parts[0]?.isConnected) {
            this.mark(allBoxes()[this.position]);
        }
        if (this.isInUse) {
            this.focus();
        }
    }

    // `draw` replaces all boxes, and returns the one to go on from: itself, or for a place that is seen again its `position`.
    async keepFocus(draw) {
        const before = document.activeElement;
        const part = this.parts.indexOf(before);
        this.isMoving = true;
        const { box: given, position } = (await draw()) ?? {};
        const box = allBoxes()[position] ?? given;
        this.isMoving = false;
        this.mark(box ?? firstWorthwhile(allBoxes()));
        if (before?.matches('#summary *, #trail :enabled, #model-choice')) {
            before.focus({ preventScroll: true });
        } else if (this.isInUse) {
            this.focus(box ? part : 0);
        } else if (position !== undefined) {
            this.parts[0]?.focus({ preventScroll: true });
        }
    }

    // The properties take their room from the graph.
    onClick({ target }) {
        const box = target.closest('g.node');
        if (box) {
            this.mark(box);
        }
        if (box && !target.closest('.colour-button')) {
            requestAnimationFrame(() => box.isConnected && !isInSight(box) && bringIntoSight(box));
        }
    }

    onKey(event) {
        const part = this.parts.indexOf(event.target);
        if (part < 0 || !isPlainKey(event)) {
            return;
        }
        const boxes = allBoxes();
        const [position, last] = [this.position, boxes.length - 1];
        const nextBox = { ArrowUp: position - 1, ArrowDown: position + 1, Home: 0, End: last }[event.key];
        const nextPart = { ArrowLeft: part - 1, ArrowRight: part + 1 }[event.key];
        if (nextBox !== undefined) {
            this.mark(boxes[nextBox] ?? boxes[position]);
            this.focus();
        } else if (nextPart !== undefined) {
            this.focus(Math.min(nextPart, this.parts.length - 1));
        } else if (event.key === 'Enter' || event.key === ' ') {
            event.target.dispatchEvent(new MouseEvent('click', { bubbles: true }));
        } else {
            return;
        }
        event.preventDefault();
        event.stopPropagation();
    }

    // Netron unmarks the chosen box on any key that reaches it.
    keepSelection(event) {
        const movesInPanel =
            isPlainKey(event) && MOVING_KEYS.test(event.key) && event.target.closest('#sidebar, #summary');
        if (event.key === 'Tab' || event.key === 'Shift' || movesInPanel) {
            event.stopPropagation();
        }
    }
}
