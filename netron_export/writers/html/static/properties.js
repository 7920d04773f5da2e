// Netron's side bar, made to work by keyboard and to wrap long names.
import { breakable, pressOnKey } from 'page/elements.js';

const BUTTONS = '.sidebar-item-value-expander, .sidebar-item-value-button, .sidebar-item-value-line-link';

function wrapNames(line) {
    const walker = document.createTreeWalker(line, NodeFilter.SHOW_TEXT);
    const texts = [];
    while (walker.nextNode()) {
        texts.push(walker.currentNode);
    }
    for (const text of texts) {
        text.replaceWith(...breakable(text.data));
    }
    line.style.removeProperty('white-space');
    line.classList.add('wrapped');
}

export class Properties {
    constructor(onToggle) {
        Object.assign(this, { onToggle, isOpen: false, element: document.getElementById('sidebar') });
        this.observer = new MutationObserver(() => this.update());
        this.observer.observe(this.element, { attributeFilter: ['style'], childList: true, subtree: true });
    }

    close() {
        document.getElementById('sidebar-closebutton').click();
    }

    remove() {
        this.observer.disconnect();
    }

    update() {
        const isOpen = this.element.style.opacity === '1';
        if (isOpen !== this.isOpen) {
            this.isOpen = isOpen;
            this.onToggle();
        }
        if (isOpen) {
            this.adapt();
        }
    }

    adapt() {
        const all = (selector) => this.element.querySelectorAll(selector);
        for (const line of all('.sidebar-item-value-line:not(.wrapped)')) {
            wrapNames(line);
        }
        for (const button of all(`:is(${BUTTONS}):not([role])`)) {
            pressOnKey(button, button.title || null);
        }
        for (const label of all('input[readonly]')) {
            label.tabIndex = -1;
        }
        // New content takes the focus from the key that asked for it, or from a button that went with the old.
        for (const content of all('#sidebar-content > :not([tabindex])')) {
            content.tabIndex = 0;
            if (document.activeElement.matches('body, :focus-visible')) {
                content.focus({ preventScroll: true });
            }
        }
    }
}
