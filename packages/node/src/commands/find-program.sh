# Sets _sp_found to the path of a program, or to nothing. It looks in _sp_path alone, since PATH
# may name a folder to which a less trusted user can write.
_sp_find() {
  _sp_rest=$_sp_path:
  while [ -n "$_sp_rest" ]; do
    _sp_found=${_sp_rest%%:*}/$1
    _sp_rest=${_sp_rest#*:}
    if [ -f "$_sp_found" ] && [ -x "$_sp_found" ]; then return 0; fi
  done
  _sp_found=
  return 1
}
