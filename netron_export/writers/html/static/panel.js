// The bar with the search, the legend, and the summary beside the graph.
import { breakable, element } from 'page/elements.js';
import { Properties } from 'page/properties.js';
import { makeOneTabStop } from 'page/tables.js';
import { Verdict } from 'page/verdict.js';

const ROOM_FOR_BOTH = window.matchMedia('(min-width: 1150px)');
const LONGEST_FIGURE = 24; // characters

export class Panel {
    constructor(search, names, { onLayer, onModel }) {
        Object.assign(this, { search, onLayer });
        this.toggle = element('button', { id: 'summary-toggle', onclick: () => this.setOpen(this.summary.hidden) });
        this.models = element('select', { id: 'model-choice', title: 'Model', hidden: names.length < 2 });
        this.models.append(...names.map((name) => element('option', { value: name }, name)));
        this.models.onchange = () => onModel(this.models.value);
        this.summary = element('aside', { id: 'summary' });
        this.legend = element('div', { id: 'legend' });
        this.verdict = new Verdict(onLayer);
        this.parts = [
            this.verdict.card,
            element('div', { id: 'bar' }, search.element, this.toggle, this.models, this.legend),
            this.summary,
        ];
        document.body.append(...this.parts);
        document.documentElement.classList.add('with-panel');
        this.isWanted = true;
        this.properties = new Properties(() => this.arrange());
        ROOM_FOR_BOTH.onchange = () => this.arrange();
        this.arrange();
    }

    get givesWay() {
        return this.properties.isOpen && !ROOM_FOR_BOTH.matches;
    }

    setOpen(isOpen) {
        this.isWanted = isOpen;
        if (this.givesWay) {
            this.properties.close();
        }
        this.arrange();
    }

    arrange() {
        const isOpen = this.isWanted && !this.givesWay;
        this.summary.hidden = !isOpen;
        this.toggle.textContent = isOpen ? 'Close summary' : 'Summary';
        document.documentElement.classList.toggle('with-summary', isOpen);
        document.documentElement.classList.toggle('with-properties', this.properties.isOpen);
    }

    remove() {
        this.properties.remove();
        ROOM_FOR_BOTH.onchange = null;
        document.documentElement.classList.remove('with-panel', 'with-summary', 'with-properties');
        for (const part of this.parts) {
            part.remove();
        }
    }

    cell({ text, className = '', layer, query }, column) {
        const mayWrap = column === 0 || text.length > LONGEST_FIGURE;
        const content = mayWrap ? breakable(text) : [element('span', { className: 'figure' }, text)];
        if (layer === undefined && query === undefined) {
            return element('td', { className }, ...content);
        }
        const onclick = () => (layer === undefined ? this.search.ask(query) : this.onLayer(layer));
        return element('td', { className }, element('button', { title: layer ?? '', onclick }, ...content));
    }

    section({ title, blocks: [{ header, rows }] }) {
        const head = header.length
            ? [element('tr', {}, ...header.map((text) => element('th', {}, element('span', {}, text))))]
            : [];
        const body = rows.map((row) => element('tr', {}, ...row.map((cell, column) => this.cell(cell, column))));
        const table = element('table', { className: header.length ? 'map' : 'list' }, ...head, ...body);
        return element('section', {}, element('h2', {}, ...breakable(title)), table);
    }

    show(facts, name) {
        this.models.value = name;
        this.search.close();
        this.summary.replaceChildren(...facts.sections.map((section) => this.section(section)));
        this.legend.replaceChildren(...facts.legend.map(({ text, className }) => element('span', { className }, text)));
        const lead = facts.lead.map((section) => this.section(section));
        this.verdict.show(facts, this.summary, lead, this.legend);
        this.summary.querySelectorAll('table, ul').forEach(makeOneTabStop);
    }
}
