# Usage: cmake -DINPUT=FILE -DOUTPUT=FILE.c -DNAME=IDENTIFIER -P EmbedText.cmake
# Writes a C file that defines a text file's contents as a string.
file(READ "${INPUT}" text)
string(REGEX REPLACE "([\\\"])" "\\\\\\1" text "${text}")
string(REPLACE "\n" "\\n\"\n\"" text "${text}")
file(WRITE "${OUTPUT}" "extern const char ${NAME}[];\nconst char ${NAME}[] =\n\"${text}\";\n")
