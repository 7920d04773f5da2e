// A table or a list of buttons is one stop for Tab, and the arrows move within it.
import { isPlainKey } from 'page/elements.js';

const PAGE = 10; // rows

const columnOf = (button) => button.closest('td, th')?.cellIndex ?? 0;

function inOtherRow(table, button, steps) {
    const rows = [...table.querySelectorAll('tr, li')].filter((row) => row.querySelector('button'));
    const at = rows.indexOf(button.closest('tr, li')) + steps;
    const row = rows[Math.min(Math.max(at, 0), rows.length - 1)];
    const distance = (other) => Math.abs(columnOf(other) - columnOf(button));
    return [...row.querySelectorAll('button')].sort((one, other) => distance(one) - distance(other))[0];
}

export function makeOneTabStop(table) {
    const all = () => [...table.querySelectorAll('button')];
    const makeStop = (stop) => {
        for (const button of all()) {
            button.tabIndex = button === stop ? 0 : -1;
        }
    };
    makeStop(table.querySelector('[aria-pressed="true"]') ?? all()[0]);
    table.addEventListener('focusin', ({ target }) => target.matches('button') && makeStop(target));
    table.addEventListener('keydown', (event) => {
        const buttons = all();
        const at = buttons.indexOf(event.target);
        const rows = { ArrowUp: -1, ArrowDown: 1, PageUp: -PAGE, PageDown: PAGE }[event.key];
        const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: buttons.length - 1 }[event.key];
        if (at >= 0 && isPlainKey(event) && (rows || next !== undefined)) {
            event.preventDefault();
            (rows ? inOtherRow(table, event.target, rows) : buttons[next])?.focus();
        }
    });
}
