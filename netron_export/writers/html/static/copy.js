// Code with a button that copies it.
import { breakable, element } from 'page/elements.js';

const SAID_FOR = 2000; // milliseconds

// A notebook's frame may not use navigator.clipboard, but any page may copy on a click.
function copyByCommand(text) {
    const fill = (event) => {
        event.clipboardData.setData('text/plain', text);
        event.preventDefault();
        event.stopImmediatePropagation();
    };
    window.addEventListener('copy', fill, true);
    const isCopied = document.execCommand('copy');
    window.removeEventListener('copy', fill, true);
    return isCopied;
}

async function copy(code) {
    window.getSelection().selectAllChildren(code);
    try {
        if (!copyByCommand(code.textContent)) {
            await navigator.clipboard.writeText(code.textContent);
        }
        window.getSelection().removeAllRanges();
        return 'Copied';
    } catch {
        return 'Press Ctrl+C';
    }
}

export function codeToCopy({ lines, lead }) {
    const code = element('pre', { tabIndex: 0, ariaLabel: 'Code' }, ...breakable(lines.join('\n')));
    const button = element('button', { className: 'copy', ariaLive: 'polite' }, 'Copy');
    button.onclick = async () => {
        button.textContent = await copy(code);
        setTimeout(() => button.replaceChildren('Copy'), SAID_FOR);
    };
    const words = element('p', {}, ...breakable(lead || 'Code:'));
    return element('div', { className: 'code' }, words, button, code);
}
