# SPDX-License-Identifier: MIT
# Prints "USER USED REASON" for each dependency between the modules, and the top folders, of C files.
#
# A module is NAME.h with NAME.c. A C file without a header belongs to the module that declares its
# functions, and a module depends on any other that defines a function for it. Every layer takes its
# types from the public header, so that one stands alone, and calls of its functions count instead.

function stem(file) {
        return substr(file, 1, length(file) - 2)
}

function module(file) {
        return file in owner ? owner[file] : stem(file)
}

function folder(file) {
        return substr(file, 1, index(file, "/"))
}

# Separate programs may give two functions the same name.
function program(file) {
        return match(file, /^client\/(shmctl|python|torch|examples)/) ? substr(file, 1, RLENGTH) : folder(file)
}

function depend(user, used, reason) {
        if (module(user) != module(used))
                print module(user), module(used), reason
        if (folder(user) != folder(used) && used != public)
                print folder(user), folder(used), reason
}

BEGIN {
        public = "client/shmclient.h"
        for (i = 1; i < ARGC; i++)
                exists[ARGV[i]]
}

/^# *include ["<]/ {
        split($0, words, /["<>]/)
        beside = FILENAME
        sub(/[^\/]*$/, words[2], beside)
        if ($0 ~ /"/ && beside in exists)
                includes[FILENAME, beside]
        else if (words[2] in exists)
                includes[FILENAME, words[2]]
}

# clang-format starts a function's declaration or definition in the first column.
/^[A-Za-z_]/ && !/^(static|typedef)/ && match($0, /[ *][a-z][a-z0-9_]*\(/) {
        name = substr($0, RSTART + 1, RLENGTH - 2)
        if (FILENAME ~ /\.h$/)
                declared_in[program(FILENAME), name] = FILENAME
        else
                definitions[++n_definitions] = FILENAME SUBSEP name
        next
}

!/^ *\/?\*[ *]/ {
        gsub(/"([^"\\]|\\.)*"|\/\*.*/, "")
        while (match($0, /[a-z0-9_]+\(/)) {
                calls[FILENAME, substr($0, RSTART, RLENGTH - 1)]
                $0 = substr($0, RSTART + RLENGTH)
        }
}

END {
        for (i = 1; i <= n_definitions; i++) {
                split(definitions[i], pair, SUBSEP)
                file = pair[1]
                header = declared_in[program(file), pair[2]]
                if (header == public)
                        public_definition[pair[2]] = file
                else if (header && !(stem(file) ".h" in exists) && !(file in owner))
                        owner[file] = stem(header)
                else if (header)
                        defines[header, file] = pair[2]
        }
        for (key in defines) {
                split(key, pair, SUBSEP)
                depend(pair[1], pair[2], pair[1] " declares " defines[key] "() of " pair[2])
        }
        for (key in includes) {
                split(key, pair, SUBSEP)
                depend(pair[1], pair[2], pair[1] " includes " pair[2])
        }
        for (key in calls) {
                split(key, pair, SUBSEP)
                if (pair[2] in public_definition)
                        depend(pair[1], public_definition[pair[2]], pair[1] " calls " pair[2] "()")
        }
}
