#!/bin/bash
cd $1
tar -czf $2 $(ls | grep -v .tmp)
exit 0
