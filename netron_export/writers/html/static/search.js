// The search field, and its list of matches from all levels.
import { breakable, element } from 'page/elements.js';

const LISTED = 200;

export class Search {
    // `others` gives the name and the layers of each other model of the page, as they are loaded.
    constructor(layers, others, onChosen) {
        Object.assign(this, { layers, others, onChosen, asked: 0 });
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
        this.asked += 1;
        this.list.replaceChildren();
    }

    item({ layer, model }) {
        const { node, badge, place } = layer;
        const onclick = () => {
            this.close();
            this.onChosen(layer, model);
        };
        const head = element('span', { className: badge.className }, badge.text);
        const below = element('small', {}, ...breakable(model === undefined ? place : `in ${model}: ${place}`));
        return element('button', { role: 'option', title: node.name, tabIndex: -1, onclick }, head, below);
    }

    async update() {
        this.close();
        const [query, asked] = [this.field.value.trim(), this.asked];
        if (!query) {
            return;
        }
        const heading = element('p');
        this.list.append(heading);
        let count = 0;
        const add = (layers, model) => {
            const matches = layers.matching(query);
            const listed = matches.slice(0, Math.max(LISTED - count, 0));
            this.list.append(...listed.map((layer) => this.item({ layer, model })));
            count += matches.length;
            heading.textContent = count > LISTED ? `The first ${LISTED} of ${count}` : `${count} found`;
        };
        add(this.layers());
        for (const [model, load] of this.others()) {
            const before = heading.textContent;
            heading.textContent = `${before} so far`;
            const layers = await load();
            if (asked !== this.asked) {
                return;
            }
            add(layers, model);
        }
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
