// Command tlog checks a checkpoint or an inclusion proof with Go's own note and tlog packages.
//
//	tlog checkpoint KEY FILE HASH...   the hashes of all the chain's events, in order
//	tlog proof KEY FILE HASH           the hash of the event that is proven
package main

import (
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func main() {
	result, err := run(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(result)
}

func run(args []string) (string, error) {
	if len(args) < 4 {
		return "", errors.New("usage: tlog checkpoint|proof KEY FILE HASH...")
	}
	text, err := os.ReadFile(args[2])
	if err != nil {
		return "", err
	}
	var leaves [][]byte
	for _, hash := range args[3:] {
		leaf, err := hex.DecodeString(hash)
		if err != nil {
			return "", err
		}
		leaves = append(leaves, leaf)
	}
	if args[0] == "proof" {
		return checkProof(args[1], string(text), leaves[0])
	}
	return checkTree(args[1], string(text), leaves)
}

// open checks a checkpoint's signature, and gives its origin and tree.
func open(key, text string) (origin string, tree tlog.Tree, err error) {
	verifier, err := note.NewVerifier(key)
	if err != nil {
		return "", tree, err
	}
	signed, err := note.Open([]byte(text), note.VerifierList(verifier))
	if err != nil {
		return "", tree, err
	}
	lines := strings.Split(signed.Text, "\n")
	if len(lines) != 4 {
		return "", tree, errors.New("a checkpoint has three lines")
	}
	if tree.N, err = strconv.ParseInt(lines[1], 10, 64); err != nil {
		return "", tree, err
	}
	tree.Hash, err = tlog.ParseHash(lines[2])
	return lines[0], tree, err
}

func checkTree(key, text string, leaves [][]byte) (string, error) {
	origin, tree, err := open(key, text)
	if err != nil {
		return "", err
	}
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return hashes, nil
	})
	for index, leaf := range leaves {
		hashes, err := tlog.StoredHashes(int64(index), leaf, reader)
		if err != nil {
			return "", err
		}
		stored = append(stored, hashes...)
	}
	root, err := tlog.TreeHash(int64(len(leaves)), reader)
	if err != nil {
		return "", err
	}
	if tree != (tlog.Tree{N: int64(len(leaves)), Hash: root}) {
		return "", errors.New("the events give another tree")
	}
	return fmt.Sprint(origin, " ", tree.N), nil
}

func checkProof(key, text string, leaf []byte) (string, error) {
	head, checkpoint, _ := strings.Cut(text, "\n\n")
	origin, tree, err := open(key, checkpoint)
	if err != nil {
		return "", err
	}
	lines := strings.Split(head, "\n")
	if len(lines) > 1 && strings.HasPrefix(lines[1], "extra ") {
		lines = append(lines[:1], lines[2:]...)
	}
	if len(lines) < 2 || lines[0] != "c2sp.org/tlog-proof@v1" {
		return "", errors.New("this is no proof")
	}
	var index int64
	if _, err := fmt.Sscanf(lines[1], "index %d", &index); err != nil {
		return "", err
	}
	var path tlog.RecordProof
	for _, line := range lines[2:] {
		hash, err := tlog.ParseHash(line)
		if err != nil {
			return "", err
		}
		path = append(path, hash)
	}
	err = tlog.CheckRecord(path, tree.N, tree.Hash, index, tlog.RecordHash(leaf))
	return fmt.Sprint(origin, " ", index, " ", tree.N), err
}
