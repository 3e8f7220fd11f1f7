package config

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/BurntSushi/toml"

	"github.com/gitlabrunner/gitlab-runner/internal/textfile"
)

// Token is a runner's token and its dates. ExpiresAt is zero for one that does not expire.
type Token struct {
	Value      string
	ObtainedAt time.Time
	ExpiresAt  time.Time
}

func (t Token) values() table {
	return table{
		"token":             t.Value,
		"token_obtained_at": t.ObtainedAt.UTC().Truncate(time.Second),
		"token_expires_at":  t.ExpiresAt.UTC().Truncate(time.Second),
	}
}

// CanSaveToken says why a new token could not take this one's place in the file. Ask before rotating:
// the old token stops working at once, and a new one that is not saved is lost at the next start.
func CanSaveToken(path, token string) error {
	doc, err := readDocument(path)
	if err != nil {
		return err
	}
	if _, err := doc.rotatable(token); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return checkWritable(path)
}

// SaveToken replaces a token in every entry that has it, and keeps the old one for PreviousToken.
func SaveToken(path, oldToken string, token Token) error {
	return edit(path, func(doc *document) (string, error) {
		entries, err := doc.rotatable(oldToken)
		if err != nil {
			return "", err
		}
		// This comes first, so that no kill leaves the new token without it. It must never cost the new token.
		_ = savePreviousToken(path, oldToken, token.Value)
		var changes []change
		for _, i := range entries {
			changes = append(changes, doc.setToken(i, token)...)
		}
		return apply(doc.text, changes), nil
	})
}

// RemoveRunners takes out the entries that have one of these tokens.
func RemoveRunners(path string, tokens ...string) error {
	return edit(path, func(doc *document) (string, error) {
		entries, err := doc.runners()
		if err != nil {
			return "", err
		}
		var kept []table
		var changes []change
		for i, entry := range entries {
			if slices.Contains(tokens, expand(writtenToken(entry))) {
				changes = append(changes, doc.cut(nth("runners", i))...)
			} else {
				kept = append(kept, entry)
			}
		}
		doc.values["runners"] = kept
		if len(kept) == 0 {
			delete(doc.values, "runners")
		}
		return apply(doc.text, changes), nil
	})
}

// CanAppend says why AppendRunner would fail on a file. Ask before making a runner in GitLab.
func CanAppend(path string) error {
	doc, err := readDocument(path)
	if err != nil {
		return err
	}
	if _, err := doc.runners(); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return checkWritable(path)
}

// AppendRunner adds an entry to the end of a file, which it creates if need be.
func AppendRunner(path string, entry *Entry) error {
	return edit(path, func(doc *document) (string, error) {
		entries, err := doc.runners()
		if err != nil {
			return "", err
		}
		text := doc.text
		if strings.TrimSpace(text) == "" {
			text, doc.values["concurrent"] = "concurrent = 1", int64(1)
		}
		doc.values["runners"] = append(entries, entry.values)
		added, err := encode(table{"runners": []table{entry.values}})
		return strings.TrimRight(text, "\n") + "\n\n" + added, err
	})
}

// edit saves a changed file. The function changes the document's values, and returns the text with the
// same change, in which comments and layout survive. Where that text does not read back as those values,
// as when the runners are inline tables, the values are encoded afresh: no key is ever lost.
func edit(path string, mutate func(*document) (string, error)) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("saving %s: %w", path, err)
		}
	}()
	target := followLinks(path)
	lock, err := lockFolder(filepath.Dir(target))
	if err != nil {
		return err
	}
	defer lock.Close()

	doc, err := readDocument(target)
	if err != nil {
		return err
	}
	text, err := mutate(doc)
	if err != nil {
		return err
	}
	want, err := encode(doc.values)
	if err != nil {
		return err
	}
	if !readsAs(text, want) {
		text = want
	}
	if doc.crlf {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	return writeAtomically(target, []byte(text))
}

// readDocument needs only valid syntax, so that a fault in some setting cannot cost a new token.
// A missing file is an empty one.
func readDocument(path string) (*document, error) {
	data, err := textfile.Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	doc, err := parse(path, data)
	if err != nil {
		return nil, err
	}
	doc.decodeUnchecked()
	return doc, nil
}

func readsAs(text, want string) bool {
	doc, err := parse("", []byte(text))
	if err != nil {
		return false
	}
	doc.decodeUnchecked()
	got, err := encode(doc.values)
	return err == nil && got == want
}

func encode(values table) (string, error) {
	data, err := toml.Marshal(values)
	return string(data), err
}

// runners refuses a value that an edit of the list would overwrite.
func (d *document) runners() ([]table, error) {
	value, written := d.values["runners"]
	entries := tables(value)
	if _, isList := asList(value); written && (!isList || slices.ContainsFunc(entries, func(t table) bool { return t == nil })) {
		return nil, errors.New("runners: is a list of tables; start each with [[runners]], in double brackets")
	}
	return entries, nil
}

func writtenToken(entry table) string {
	token, _ := entry["token"].(string)
	return token
}

// rotatable returns the entries that have a token.
func (d *document) rotatable(token string) ([]int, error) {
	var found []int
	for i, entry := range tables(d.values["runners"]) {
		switch written := writtenToken(entry); {
		case written == "" || expand(written) != token:
		case strings.Contains(written, "$"):
			return nil, fmt.Errorf("runners[%d].token comes from the environment, where a new one cannot be saved", i)
		default:
			found = append(found, i)
		}
	}
	if len(found) == 0 {
		return nil, errors.New("no entry has this runner's token any more")
	}
	return found, nil
}
