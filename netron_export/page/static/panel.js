// The bar with the search, the legend, and the summary beside the graph.
import { element } from 'page/elements.js';

const ROOM_FOR_PANEL = 700; // pixels

export class Panel {
    constructor(search, names, { onLayer, onModel }) {
        Object.assign(this, { search, onLayer });
        this.toggle = element('button', { id: 'summary-toggle', onclick: () => this.setOpen(this.summary.hidden) });
        this.models = element('select', { id: 'model-choice', title: 'Model', hidden: names.length < 2 });
        this.models.append(...names.map((name) => element('option', { value: name }, name)));
        this.models.onchange = () => onModel(this.models.value);
        this.summary = element('aside', { id: 'summary' });
        this.legend = element('div', { id: 'legend' });
        this.parts = [
            element('div', { id: 'bar' }, search.element, this.toggle, this.models),
            this.summary,
            this.legend,
        ];
        document.body.append(...this.parts);
        this.setOpen(window.innerWidth > ROOM_FOR_PANEL);
    }

    setOpen(isOpen) {
        this.summary.hidden = !isOpen;
        this.toggle.textContent = isOpen ? 'Close summary' : 'Summary';
        document.documentElement.classList.toggle('with-summary', isOpen);
    }

    remove() {
        this.setOpen(false);
        for (const part of this.parts) {
            part.remove();
        }
    }

    cell({ text, paint = '', layer, query }) {
        if (layer === undefined && query === undefined) {
            return element('td', { className: paint }, text);
        }
        const onclick = () => (layer === undefined ? this.search.ask(query) : this.onLayer(layer));
        return element('td', { className: paint }, element('button', { title: layer ?? '', onclick }, text));
    }

    section({ title, header, rows }) {
        const head = header.length
            ? [element('tr', {}, ...header.map((text) => element('th', {}, element('span', {}, text))))]
            : [];
        const body = rows.map((row) => element('tr', {}, ...row.map((cell) => this.cell(cell))));
        const table = element('table', { className: header.length ? 'map' : 'list' }, ...head, ...body);
        return element('section', {}, element('h2', {}, title), table);
    }

    show(facts, name) {
        this.models.value = name;
        this.search.close();
        this.summary.replaceChildren(...facts.sections.map((section) => this.section(section)));
        this.legend.replaceChildren(
            ...facts.legend.map(({ text, paint }) => element('span', { className: paint }, text)),
        );
    }
}
