// The verdict at the top of the summary, the key to the short words, and what is known of the chosen layer.
import { codeToCopy } from 'page/copy.js';
import { breakable, element } from 'page/elements.js';
import { curve, histogram } from 'page/plots.js';

const NOT_MEASURED = 'No range to show: only the layers that have a figure in dB were measured.';

function bars({ bars }) {
    const rows = bars.map(({ label, text, share }) => {
        const row = element(
            'div',
            { className: 'share' },
            element('span', {}, ...breakable(label)),
            element('span', {}, text),
        );
        row.style.setProperty('--share', `${100 * share}%`);
        return row;
    });
    return element('div', {}, ...rows);
}

function keyOf(meanings) {
    const entries = meanings.flatMap(([word, meaning]) => [element('dt', {}, word), element('dd', {}, meaning)]);
    return element('div', { id: 'key' }, element('h2', {}, 'Key'), element('dl', {}, ...entries));
}

export class Verdict {
    constructor(onLayer) {
        Object.assign(this, { onLayer, key: [], explained: new WeakSet() });
        document.addEventListener('pointerover', ({ target }) => this.explainBox(target.closest?.('.node-item')));
        this.card = element('aside', { id: 'chosen', hidden: true, ariaLabel: 'The chosen layer' });
    }

    name({ text, layer }) {
        if (layer === undefined) {
            return text;
        }
        return element(
            'button',
            { className: 'layer', title: layer, onclick: () => this.onLayer(layer) },
            ...breakable(text),
        );
    }

    table({ header, rows }) {
        const row = (cells) => element('tr', {}, ...cells);
        const cell = (one) => element('td', { className: one.className ?? '' }, this.name(one));
        const head = header.length ? [row(header.map((text) => element('th', {}, text)))] : [];
        return element('table', {}, ...head, ...rows.map((cells) => row(cells.map(cell))));
    }

    block(block) {
        const draw = {
            Text: ({ text, is_aside }) => element('p', { className: is_aside ? 'aside' : '' }, text),
            Names: ({ cells }) => element('ul', {}, ...cells.map((cell) => element('li', {}, this.name(cell)))),
            Table: (table) => this.table(table),
            Entry: ({ term, blocks }) =>
                element('div', {}, element('b', {}, term), ...blocks.map((inner) => this.block(inner))),
            Code: codeToCopy,
            Bars: bars,
            Curve: curve,
        };
        return draw[block.kind](block);
    }

    part({ title, blocks }) {
        const heading = title ? [element('h2', {}, title)] : [];
        return element('div', { className: 'part' }, ...heading, ...blocks.map((block) => this.block(block)));
    }

    meanings(text) {
        const words = new Set(text.split(/[\s,+→]+/));
        return this.key.filter(([word]) => words.has(word)).map((entry) => entry.join(': '));
    }

    // Netron draws its boxes anew all the time, so each gets its words' meanings as the pointer reaches it.
    explainBox(item) {
        const [tooltip, text] = [item?.querySelector('title'), item?.querySelector('text')];
        if (tooltip && text && !this.explained.has(tooltip)) {
            this.explained.add(tooltip);
            tooltip.textContent = [tooltip.textContent, ...this.meanings(text.textContent)].join('\n');
        }
    }

    explain(root) {
        for (const cell of root.querySelectorAll('td, th, #legend span')) {
            const said = this.meanings(cell.textContent);
            const holder = cell.querySelector('button') ?? cell;
            if (said.length) {
                holder.title = [...said, holder.title].join('\n').trim();
            }
        }
    }

    // The summary already holds its sections.
    show({ verdict, key }, summary, legend) {
        this.key = key;
        this.details = verdict?.details ? new Map(verdict.details) : null;
        this.choose(null);
        document.documentElement.classList.toggle('with-verdict', Boolean(verdict));
        if (verdict) {
            const parts = verdict.parts.map((part) => this.part(part));
            const head = [element('div', { className: 'aside' }, verdict.subject), element('h1', {}, verdict.headline)];
            summary.prepend(element('div', { id: 'verdict' }, ...head, ...parts));
        }
        if (key.length) {
            summary.firstElementChild.after(keyOf(key));
        }
        summary.scrollTop = 0;
        this.explain(summary);
        this.explain(legend);
    }

    choose(node) {
        this.card.hidden = !this.details || !node || Boolean(node.body);
        if (this.card.hidden) {
            return;
        }
        const detail = this.details.get(node.name) ?? { label: node.name, figures: '', remark: NOT_MEASURED };
        this.card.replaceChildren(
            element('button', { ariaLabel: 'Close', onclick: () => this.choose(null) }, '×'),
            element('h2', {}, ...breakable(detail.label)),
            element('p', { title: this.meanings(detail.figures).join('\n') }, detail.figures),
            ...(detail.histogram ? [histogram(detail.histogram)] : []),
            element('p', {}, detail.remark),
        );
    }
}
