// The search field, and its list of matches from all levels.
import { breakable, element } from 'page/elements.js';

const LISTED = 200;

export class Search {
    constructor(layers, onChosen) {
        Object.assign(this, { layers, onChosen });
        this.field = element('input', { id: 'search', type: 'search', placeholder: 'Find a layer or a status' });
        this.field.autocomplete = 'off';
        this.list = element('div', { id: 'matches', role: 'listbox', tabIndex: -1 });
        this.element = element('div', { id: 'finder' }, this.field, this.list);
        this.field.addEventListener('input', () => this.update());
        this.field.addEventListener('focus', () => this.update());
        this.element.addEventListener('keydown', (event) => this.onKey(event));
        // Netron's own shortcut comes a moment later, and would lose the first letters.
        window.addEventListener('keydown', (event) => this.onShortcut(event), true);
        document.addEventListener('pointerdown', (event) => this.element.contains(event.target) || this.close(), true);
    }

    focus() {
        this.field.focus();
        this.field.select();
    }

    ask(query) {
        this.field.value = query;
        this.focus();
        this.update();
    }

    close() {
        this.list.replaceChildren();
    }

    item(layer) {
        const { node, badge, place } = layer;
        const onclick = () => {
            this.close();
            this.onChosen(layer);
        };
        const head = element('span', { className: badge.className }, badge.text);
        const below = element('small', {}, ...breakable(place));
        return element('button', { role: 'option', title: node.name, tabIndex: -1, onclick }, head, below);
    }

    update() {
        const query = this.field.value.trim();
        const matches = query ? this.layers().matching(query) : [];
        const count = matches.length > LISTED ? `The first ${LISTED} of ${matches.length}` : `${matches.length} found`;
        const items = matches.slice(0, LISTED).map((layer) => this.item(layer));
        this.list.replaceChildren(...(query ? [element('p', {}, count), ...items] : []));
    }

    onShortcut(event) {
        if (event.key === 'f' && (event.ctrlKey || event.metaKey) && this.element.isConnected) {
            event.preventDefault();
            event.stopPropagation();
            this.focus();
        }
    }

    onKey(event) {
        // Netron would take Backspace and the arrows for itself.
        if (!event.ctrlKey && !event.metaKey) {
            event.stopPropagation();
        }
        const stops = [this.field, ...this.list.querySelectorAll('button')];
        const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
        if (step) {
            event.preventDefault();
            stops[stops.indexOf(event.target) + step]?.focus();
        } else if (event.key === 'Enter' && event.target === this.field) {
            stops[1]?.click();
        } else if (event.key === 'Escape' || event.key === 'Tab') {
            this.field.focus();
            this.close();
        }
    }
}
