// The models to choose from: as a plot, as a table, and the code of the chosen one.
import { codeToCopy } from 'page/copy.js';
import { breakable, element } from 'page/elements.js';
import { curve, SIGNS } from 'page/plots.js';

function rowOf(choice, onChoice) {
    const sign = element('span', { className: choice.role }, `${SIGNS[choice.role]} `);
    const advice = choice.is_advised ? [element('strong', {}, 'advised: ')] : [];
    const button = element('button', {}, sign, ...advice, ...breakable(choice.label));
    const cells = [choice.value_text, choice.size_text, button].map((content) => element('td', {}, content));
    const row = element('tr', { onclick: () => onChoice(choice) }, ...cells);
    // The arrows move the focus, and so choose too. Tab only leads to the one that is chosen.
    button.addEventListener('focus', () => onChoice(choice));
    return row;
}

function scrollWithin(list, row) {
    const [outer, inner] = [list.getBoundingClientRect(), row.getBoundingClientRect()];
    list.scrollTop += Math.min(inner.top - outer.top, Math.max(inner.bottom - outer.bottom, 0));
}

export function choices(block) {
    const code = element('div', { className: 'chosen-code' });
    const rows = new Map(block.choices.map((choice) => [choice, rowOf(choice, choose)]));
    const list = element('div', { className: 'rows', tabIndex: -1 }, element('table', {}, ...rows.values()));
    const hasPlot = block.choices.filter((choice) => choice.value !== null).length > 1;
    const { drawn, marks } = hasPlot ? curve(block, choose) : { marks: new Map() };
    let chosen = null;

    function choose(choice) {
        if (choice === chosen) {
            return;
        }
        chosen = choice;
        for (const [other, row] of rows) {
            const button = row.querySelector('button');
            Object.assign(button, { ariaPressed: String(other === choice), tabIndex: other === choice ? 0 : -1 });
            marks.get(other)?.classList.toggle('chosen', other === choice);
        }
        scrollWithin(list, rows.get(choice));
        const hint = element('p', { className: 'aside' }, 'Choose another point or row to see its code.');
        code.replaceChildren(choice.code.lines.length ? codeToCopy(choice.code) : hint);
    }

    const first = (test) => block.choices.find(test);
    choose(first((one) => one.is_advised) ?? first((one) => one.role === 'own') ?? block.choices[0]);
    requestAnimationFrame(() => scrollWithin(list, rows.get(chosen)));
    return element('div', { className: 'choices' }, ...(drawn ? [drawn] : []), list, code);
}
