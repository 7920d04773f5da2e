// Makes modules of the sources that this page carries, and starts them. It asks no host for anything.
(async () => {
    const unpack = (id) => {
        const packed = Uint8Array.from(atob(document.getElementById(id).textContent), (c) => c.charCodeAt(0));
        return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream('gzip')));
    };
    try {
        const files = await unpack('sources').json();
        const imports = {};
        for (const [name, text] of Object.entries(files).filter(([name]) => name.endsWith('.js'))) {
            imports[name] = URL.createObjectURL(new Blob([text], { type: 'text/javascript' }));
        }
        const map = Object.assign(document.createElement('script'), { type: 'importmap' });
        map.textContent = JSON.stringify({ imports });
        document.head.append(map);
        const { start } = await import('page/main.js');
        await start(files, unpack);
    } catch (error) {
        document.body.textContent = `Netron did not start (${error.message}). Write an .xml file and open that in Netron.`;
    }
})();
