// The verdict at the top of the summary, the key to the short words, and what is known of the chosen layer.
import { choices } from 'page/choices.js';
import { codeToCopy } from 'page/copy.js';
import { breakable, element } from 'page/elements.js';
import { histogram } from 'page/plots.js';
import { makeOneTabStop } from 'page/tables.js';

const NOT_MEASURED = 'No range to show: only the layers that have a figure were measured.';
const NAMED = 3;

// A button that puts more in the place of its `holder`, and hands the focus on to that.
function more(text, holder, make) {
    const onclick = ({ currentTarget }) => {
        const made = make();
        currentTarget.closest(holder).replaceWith(...made);
        for (const list of made.filter((one) => one.matches('ul'))) {
            makeOneTabStop(list);
        }
        (made[0].querySelector('button') ?? Object.assign(made[0], { tabIndex: -1 })).focus();
    };
    return element('button', { className: 'more', onclick }, text);
}

function bar({ label, text, share }, name = element('span', {}, ...breakable(label))) {
    const row = element('div', { className: 'share' }, name, element('span', {}, text));
    row.style.setProperty('--share', `${100 * share}%`);
    return row;
}

function bars({ bars, rest }) {
    const plain = (some) => some.map((one) => bar(one));
    if (!rest.length) {
        return element('div', {}, ...plain(bars));
    }
    const button = more(bars.at(-1).label, '.share', () => plain(rest));
    return element('div', {}, ...plain(bars.slice(0, -1)), bar(bars.at(-1), element('span', {}, button)));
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

    table({ header, rows, most }) {
        const row = (cells) => element('tr', {}, ...cells);
        const cell = (one) => element('td', { className: one.className ?? '' }, this.name(one));
        const drawn = (some) => some.map((cells) => row(cells.map(cell)));
        const head = header.length ? [row(header.map((text) => element('th', {}, text)))] : [];
        const rest = rows.slice(most ?? rows.length);
        const button = more(`and ${rest.length} more`, 'tr', () => drawn(rest));
        const last = rest.length ? [row([element('td', { colSpan: rows[0].length }, button)])] : [];
        return element('table', {}, ...head, ...drawn(rows.slice(0, rows.length - rest.length)), ...last);
    }

    names({ lead, cells }) {
        const items = (some) => some.map((cell) => element('li', {}, this.name(cell)));
        const rest = cells.length > NAMED + 1 ? cells.slice(NAMED) : [];
        const button = more(`and ${rest.length} more`, 'li', () => items(rest));
        const first = [...(lead ? [{ text: lead }] : []), ...cells.slice(0, cells.length - rest.length)];
        return element('ul', {}, ...items(first), ...(rest.length ? [element('li', {}, button)] : []));
    }

    block(block) {
        const draw = {
            Text: ({ text, is_aside }) => element('p', { className: is_aside ? 'aside' : '' }, text),
            Names: (names) => this.names(names),
            More: ({ text, blocks }) =>
                element(
                    'p',
                    {},
                    more(text, 'p', () => blocks.map((inner) => this.block(inner))),
                ),
            Table: (table) => this.table(table),
            Entry: ({ term, blocks }) =>
                element('div', {}, element('b', {}, term), ...blocks.map((inner) => this.block(inner))),
            Code: codeToCopy,
            Bars: bars,
            Choices: choices,
            Histogram: histogram,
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
    show({ verdict, key, is_wide }, summary, lead, legend) {
        this.key = key;
        this.details = verdict.details ? new Map(verdict.details) : null;
        this.choose(null);
        document.documentElement.classList.toggle('with-verdict', is_wide);
        const parts = verdict.parts.map((part) => this.part(part));
        const head = [element('div', { className: 'aside' }, verdict.subject), element('h1', {}, verdict.headline)];
        summary.prepend(
            element('div', { id: 'verdict' }, ...head, ...parts),
            ...lead,
            ...(key.length ? [keyOf(key)] : []),
        );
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
