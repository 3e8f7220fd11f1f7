package config

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"
)

// previousTokens maps the SHA-256 of each runner's token to the token that it has replaced. GitLab no longer
// accepts that one, but the records of running jobs stay encrypted with it until their manager has rewritten them.
// It is kept as JSON in .runner_previous_tokens beside the config file.
type previousTokens map[string]string

// PreviousToken returns the token that SaveToken replaced with this one, or "".
func PreviousToken(configPath, token string) string {
	return readPreviousTokens(configPath)[digestOfToken(token)]
}

func savePreviousToken(configPath, previous, token string) error {
	tokens := readPreviousTokens(configPath)
	delete(tokens, digestOfToken(previous))
	tokens[digestOfToken(token)] = previous
	data, err := json.Marshal(tokens)
	if err != nil {
		return err
	}
	return writeAtomicallyAs(previousTokensPath(configPath), configPath, data)
}

// readPreviousTokens takes a missing or damaged file for an empty one.
func readPreviousTokens(configPath string) previousTokens {
	var tokens previousTokens
	if json.Unmarshal(readTrimmed(previousTokensPath(configPath)), &tokens) != nil || tokens == nil {
		return previousTokens{}
	}
	return tokens
}

func previousTokensPath(configPath string) string {
	return filepath.Join(filepath.Dir(configPath), ".runner_previous_tokens")
}

func digestOfToken(token string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(token))) }
