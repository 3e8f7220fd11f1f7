package shells

import "strings"

const (
	nameCharacters  = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
	plainCharacters = nameCharacters + "-./:@+,"
)

// A shell's strings cannot hold NUL, and shells disagree on what it means in a script.
var withinQuotes = strings.NewReplacer("'", `'\''`, "\x00", "")

// quote returns a shell word that stands for text, less any NUL.
func quote(text string) string {
	if text != "" && strings.Trim(text, plainCharacters) == "" {
		return text
	}
	return singleQuote(text)
}

func singleQuote(text string) string {
	return "'" + withinQuotes.Replace(text) + "'"
}

func quoteAll(list []string) []string {
	quoted := make([]string, len(list))
	for i, word := range list {
		quoted[i] = quote(word)
	}
	return quoted
}

// words quotes each of its arguments and joins them into a command line.
func words(list ...string) string { return strings.Join(quoteAll(list), " ") }

// isName reports whether a shell can have a variable called key.
func isName(key string) bool {
	return key != "" && (key[0] < '0' || key[0] > '9') && strings.Trim(key, nameCharacters) == ""
}
