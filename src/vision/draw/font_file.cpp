// The font is part of the binary, since a server or a container may have none.
asm(".pushsection .rodata\n"
    ".balign 16\n"
    ".global darter_font_file\n"
    ".hidden darter_font_file\n"
    "darter_font_file:\n"
    ".incbin \"" DARTER_FONT
    "\"\n"
    ".popsection\n");
